"""`Message.native`: what a provider wants back with its own reply, and no other may be sent."""

import hashlib

import msgspec

from operit.models.provider import Endpoint

NATIVE_VERSION = 1


class Thought(msgspec.Struct, omit_defaults=True):
    """One of Anthropic's thinking blocks, and how much of the reply came before it."""

    after_chars: int = 0
    after_calls: int = 0
    thinking: str = ""
    signature: str = ""
    redacted: str = ""


class Native(msgspec.Struct, omit_defaults=True):
    v: int
    origin: str
    reasoning_content: bool = False  # the message's reasoning came in that field
    extra_content: dict[str, str] = {}  # JSON by call id; under "", the message's own
    thoughts: list[Thought] = []
    restarts_thinking: bool = False  # this reply was made without any earlier thoughts


_DECODER = msgspec.json.Decoder(Native)


def origin_of(endpoint: Endpoint) -> str:
    """A signature holds only for the server and model that made it."""
    place = f"{endpoint.api} {endpoint.url.rstrip('/')} {endpoint.model}"
    return hashlib.blake2b(place.encode(), digest_size=8).hexdigest()


def write_native(native: Native) -> str:
    return "" if native == Native(native.v, native.origin) else msgspec.json.encode(native).decode()


def read_native(text: str, origin: str) -> Native | None:
    """None for another provider's data or a newer format: the message can be sent without it."""
    if origin not in text:
        return None
    try:
        native = _DECODER.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    return native if native.v == NATIVE_VERSION and native.origin == origin else None
