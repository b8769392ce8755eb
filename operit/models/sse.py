"""Server-sent events, from bytes split anywhere to typed structs. It does no I/O."""

import codecs
import json
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from operit.models.failures import malformed, too_large

MAX_EVENT_BYTES = 4 * 2**20
MAX_STREAM_BYTES = 256 * 2**20

T = TypeVar("T")


class EventParser:
    """Gives each event's data. Both APIs repeat an event's name there, so other fields are skipped."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._stream_bytes = 0

    def feed(self, received: bytes) -> Iterator[str]:
        self._stream_bytes += len(received)
        if self._stream_bytes > MAX_STREAM_BYTES:
            raise too_large(f"{MAX_STREAM_BYTES >> 20} MiB in one stream")
        # Unlike a str, bytes split only at CR and LF, and never at U+2028.
        for part in received.splitlines(keepends=True):
            rest_of_crlf = self._after_cr and part == b"\n"
            self._after_cr = part.endswith(b"\r")
            if rest_of_crlf:
                continue
            self._line += part.rstrip(b"\r\n")
            if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
                raise too_large(f"{MAX_EVENT_BYTES >> 20} MiB in one event")
            if part.endswith((b"\r", b"\n")) and (data := self._end_line()):
                yield data

    def _end_line(self) -> str:
        line, self._line = self._line.removeprefix(codecs.BOM_UTF8), bytearray()
        if line.startswith(b"data:"):
            self._data += line[5:].removeprefix(b" ") + b"\n"
        if line:
            return ""
        data, self._data = self._data, bytearray()
        return data.decode(errors="replace").strip()


def decode_event(data: str, shape: type[T]) -> T:
    try:
        # msgspec's own parser refuses half of a surrogate pair, whose other half may come next.
        return msgspec.convert(json.loads(data), shape)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise malformed(data) from None
