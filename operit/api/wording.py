"""Phrases that many messages share."""

from collections.abc import Iterable

MAX_LISTED = 20


def listed(names: Iterable[str], at_most: int = MAX_LISTED, *, total: int | None = None) -> str:
    """The first few, and how many more there are. Give `total` if `names` are not all of them."""
    names = list(names)
    first = names[:at_most]
    rest = (total or len(names)) - len(first)
    return ", ".join(first) + (f" and {rest:,} more" if rest > 0 else "")
