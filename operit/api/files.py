"""The Space's files. Paths are `files/NAME`, `skills/NAME/...` or `USER.md`."""

from collections.abc import Sequence
from enum import StrEnum, auto

import msgspec

from operit.api.rights import STORAGE
from operit.api.wording import listed
from operit.link.methods import Call, Push, Watch, method

CHUNK_BYTES = 256 << 10
_NAMED_FILES = 10


class Presence(StrEnum):
    """How a file's body stands on this device."""

    HERE = auto()
    COMING = auto()
    NO_ROOM = auto()
    AWAY = auto()  # no reachable device has it
    DAMAGED = auto()  # the copy here is, and no good one could be had
    LOST = auto()  # no device has it


class FileInfo(msgspec.Struct, frozen=True):
    path: str
    size: int
    digest: str  # SHA-256, in hex
    executable: bool
    available: bool  # its body is on this device
    conflict: bool  # it lost to a concurrent edit, and is kept under this other name
    private: bool = False  # other users may not read it
    chat_id: str | None = None  # of the chat that shared it
    presence: Presence = Presence.HERE
    # While USER.md or a skill's file isn't here, the digest of the earlier version that agents read.
    stand_in: str | None = None


class Upload(msgspec.Struct, frozen=True):
    relative: str  # "" for a single file
    executable: bool = False
    private: bool = False
    size: int = 0  # if it is known, a file that can't fit is refused before it is sent


class Piece(msgspec.Struct, frozen=True, array_like=True):
    """A part of a body."""

    digest: str
    data: bytes
    is_last: bool


class FileCheck(msgspec.Struct, frozen=True):
    """What reading every body has shown. The lists hold paths."""

    sound: int
    mended: list[str]
    absent: dict[Presence, list[str]]
    skipped_elsewhere: dict[str, list[str]] = {}  # by the name of the member that has no room


def some_files(paths: Sequence[str]) -> str:
    """The first few, by the names that users know them by."""
    return listed((repr(path.removeprefix("files/")) for path in paths), _NAMED_FILES)


@method("file.put")
class PutFiles(Push[bytes, list[FileInfo]]):
    """Replaces all that is at `path`. Each file's chunks are followed by one empty chunk."""

    path: str
    files: list[Upload]


@method("file.list")
class ListFiles(Watch[list[FileInfo]]):
    """The file at `path`, or all in that folder."""

    path: str


@method("file.read")
class ReadBody(Watch[bytes]):
    """Waits for the body if it is still on its way."""

    digest: str


@method("file.read_many")
class ReadBodies(Watch[list[Piece]]):
    """Waits for all that are on their way, and sends them in this order. It then fails if any was left out."""

    digests: list[str]


@method("file.check")
class CheckFiles(Call[FileCheck]):
    """Reads every body, and gives other devices a moment to replace the damaged ones."""


@method("file.skipped", peers=STORAGE)
class ListSkipped(Call[list[str]]):
    """The paths of the files that this device has no room for."""


@method("file.remove")
class RemoveFiles(Call[int]):
    path: str
