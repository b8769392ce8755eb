"""What is asked of a scan, and what it answers. Paths travel as bytes, since a name need not be Unicode."""

from enum import StrEnum

import msgspec

from operit.api.wording import listed
from operit.host.permissions.screen import Screen

MAX_SEARCHED_BYTES = 32 * 2**20
MAX_NAMED = 10  # of the entries that were skipped for one reason


class Reason(StrEnum):
    """Why an entry was skipped, where the system gave no reason of its own."""

    IGNORED = "ignored, as git would"
    GIT_FOLDER = "git's own"
    CLOSED = "under a deny rule, or Operit's own"
    SECRET = "usually secret; name it as `path`, and the user is asked"
    LINK = "a symbolic link, which is not followed"
    SPECIAL = "a pipe, socket or device"
    TOO_LARGE = f"over {MAX_SEARCHED_BYTES >> 20} MiB"
    BINARY = "binary"
    UTF_16 = "UTF-16; convert it with run_shell"
    NOT_UTF_8 = "not UTF-8, so text other than ASCII can't be found in it"
    EMPTY = "an empty folder"
    BAD_NAME = "its name is not UTF-8, or has a backslash or a control character; rename it"


class Place(msgspec.Struct, frozen=True):
    """Where to look, and what to keep out of."""

    root: bytes
    workspace: bytes
    closed: list[bytes]
    screen: Screen = Screen(keeps_secrets=False)
    variables: dict[bytes, bytes] | None = None  # git's environment, if not the process's own


class Query(msgspec.Struct, frozen=True):
    """With no `regex` and no `to_share`, it asks for names alone."""

    place: Place
    limit: int
    depth: int | None = None  # with a depth, folders are reported too
    glob: str | None = None
    regex: str | None = None
    ignored: bool = False
    to_share: bool = False  # only files that the Space can store


class Hit(msgspec.Struct, frozen=True, array_like=True):
    path: bytes  # relative to the root, with "/" between parts and after a folder
    line: int = 0
    text: str = ""


class Skipped(msgspec.Struct):
    """The entries that were left out for one reason."""

    count: int = 0
    names: list[str] = []  # the first few, as they are shown

    def listed(self, at_most: int = MAX_NAMED) -> str:
        if not (self.names and at_most):
            return f"{self.count:,} {'entry' if self.count == 1 else 'entries'}"
        return listed(self.names, at_most, total=self.count)


class Findings(msgspec.Struct):
    """Whatever is neither a hit nor in `skipped` was looked at, and didn't match."""

    hits: list[Hit] = []
    more: bool = False
    skipped: dict[str, Skipped] = {}  # by reason
    doubts: list[str] = []  # about the ignore rules
    near: list[str] | None = None  # if the glob matched no file, those that it nearly matched
    error: str = ""

    def left_out(self) -> list[str]:
        """What a shared folder goes without. Nobody expects `.git` there."""
        reasons = [reason for reason in self.skipped if reason != Reason.GIT_FOLDER]
        return [f"{self.skipped[reason].listed()} ({reason})" for reason in reasons]
