"""File names, between a disk and a model.

A name on disk need not be Unicode, may hold a line break, and may be in a Unicode form that no model types.
So names are shown with escapes, and a path that doesn't exist is taken for the one entry that looks like it.
"""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from operit.api.wording import listed

MAX_COMPARED_NAMES = 20_000
MAX_NEAR_MATCHES = 5
MIN_LIKENESS = 0.7

_RAW_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte that isn't UTF-8
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_OTHER_SPACE = re.compile("[\xa0\u2000-\u200a\u202f]")  # macOS puts one in each screenshot's name


def as_unicode(text: str) -> str:
    """Text that a message can carry."""
    escaped = _RAW_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return escaped.encode(errors="backslashreplace").decode()


def spelled(name: str) -> str:
    """A name as the model is shown it: Unicode, on one line."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], as_unicode(name))


def appearance(name: str) -> str:
    """This is equal for names that a reader can't tell apart."""
    return unicodedata.normalize("NFC", _OTHER_SPACE.sub(" ", spelled(name)))


def look_alike(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that looks like `name`, unless there are several."""
    wanted = appearance(name)
    alike = [other for other in names if appearance(other) == wanted]
    return alike[0] if len(alike) == 1 else None


def on_disk(folder: Path, text: str) -> str:
    """The path that the model means by `text`. It blocks, and comes before permissions judge the path."""
    is_plain = text.isascii() and " " not in text and "\\" not in text
    # Even a look at a Windows network path contacts that host.
    if is_plain or Path(text).drive.startswith("\\\\"):
        return text
    found = folder
    for name in Path(os.path.expanduser(text)).parts:  # noqa: PTH111 (Path's own raises on an unknown user)
        exists = os.path.lexists(found / name)
        found /= name if exists else look_alike(name, _names_in(found)) or name
    return str(found)


def closest(name: str, names: Iterable[str]) -> list[str]:
    """Those that differ by little, or only in letter case or suffix. The nearest is first."""
    wanted = appearance(name).casefold()
    stem = wanted.rpartition(".")[0] or wanted
    matcher = difflib.SequenceMatcher(b=wanted)
    likeness = {}
    for other in islice(names, MAX_COMPARED_NAMES):
        folded = appearance(other).casefold()
        matcher.set_seq1(folded)
        if stem in (folded, folded.rpartition(".")[0]):
            likeness[other] = max(matcher.ratio(), MIN_LIKENESS)
        elif matcher.real_quick_ratio() >= MIN_LIKENESS and matcher.quick_ratio() >= MIN_LIKENESS:
            likeness[other] = matcher.ratio()
    near = [other for other in likeness if likeness[other] >= MIN_LIKENESS]
    return sorted(near, key=lambda other: (-likeness[other], other))[:MAX_NEAR_MATCHES]


def near_matches(missing: Path, workspace: Path, is_closed: Callable[[Path], bool]) -> list[Path]:
    """Paths that are spelled almost so, and then those in the workspace with the same last name. It blocks."""
    start = next((folder for folder in missing.parents if os.path.lexists(folder)), missing.parent)
    found = [start]
    for name in missing.relative_to(start).parts:
        paths = (folder / other for folder in found for other in closest(name, _names_in(folder)))
        found = list(islice((path for path in paths if not is_closed(path)), MAX_NEAR_MATCHES))
    if missing.is_relative_to(workspace):
        wanted = missing.name.casefold()
        entries = islice(_breadth_first(workspace, is_closed), MAX_COMPARED_NAMES)
        namesakes = (Path(entry.path) for entry in entries if entry.name.casefold() == wanted)
        found += [path for path in namesakes if not is_closed(path)]
    return list(dict.fromkeys(found))[:MAX_NEAR_MATCHES]


def suggestion(names: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    near = listed(names)
    return f" Near matches: {near}." if near else ""


def file_count(files: int) -> str:
    return f"{files:,} file{'' if files == 1 else 's'}"


def _breadth_first(root: Path, is_closed: Callable[[Path], bool]) -> Iterator[os.DirEntry[str]]:
    folders = [root]
    for folder in folders:  # It grows as it is walked.
        for entry in _entries_in(folder):
            yield entry
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git" and not is_closed(Path(entry)):
                folders.append(Path(entry))


def _names_in(folder: Path) -> Iterator[str]:
    return (entry.name for entry in _entries_in(folder))


def _entries_in(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return list(islice(entries, MAX_COMPARED_NAMES))
    return []
