"""Hypothesis strategies that spoil a good message, since random bytes alone never get past its first check."""

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# The same examples each run, so that CI can't fail by chance. `--hypothesis-profile deep` searches on.
_DEEP = settings.default.max_examples == 5000
fuzz = settings(
    max_examples=5000 if _DEEP else 100,
    derandomize=not _DEEP,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

_EDGES = [
    0,
    -1,
    1,
    2**31,
    2**62 - 1,
    2**63,
    2**64 - 1,
    -(2**63),
    "",
    "\0",
    "a" * 24,
    "f" * 32,
    "x" * 300,
    [],
    {},
]
values = st.recursive(
    st.sampled_from(_EDGES)
    | st.none()
    | st.booleans()
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=33),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


@st.composite
def spliced(draw, data):
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 4)) :]


@st.composite
def reshaped(draw, value):
    """With one part of it dropped, or replaced by any value."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or draw(st.integers(0, 7)) == 7:
        return draw(values)
    key, value = draw(st.sampled_from(keys)), value.copy()
    if draw(st.integers(0, 5)) == 5:
        del value[key]
    else:
        value[key] = draw(reshaped(value[key]))
    return value


def spoiled(message):
    """Of a message in MessagePack."""
    return reshaped(msgspec.msgpack.decode(message)).map(msgspec.msgpack.encode) | spliced(message)
