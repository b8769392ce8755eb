"""Where a shared folder's files may go on this disk. Other devices chose their names."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from operit.api.wording import listed
from operit.host.permissions.paths import in_git_folder, resolve, usable_name
from operit.host.platform.atomic import holds
from operit.link.errors import Code, OperitError


class Content(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def digest(self) -> str: ...
    @property
    def private(self) -> bool: ...


C = TypeVar("C", bound=Content)


def plan_unpacking(files: Mapping[str, C], destination: Path) -> dict[Path, C]:
    """Those that aren't there yet, once all are known to be safe. Names are relative; a lone file's is ""."""
    _refuse_clashes(files)
    targets = {_target(destination, relative): file for relative, file in files.items()}
    return {target: file for target, file in targets.items() if not holds(target, file.size, file.digest)}


def refuse_overwriting(targets: Iterable[Path], shown: Callable[[Path], str], override: str) -> None:
    if changed := [shown(target) for target in targets if target.exists()]:
        raise OperitError(
            Code.WOULD_OVERWRITE,
            f"Nothing was written, because these differ here: {listed(changed)}. "
            f"Choose another path, or replace them with {override}.",
        )


def make_private_folders(files: Mapping[str, Content], destination: Path) -> None:
    """Of the folders that are missing, make those that hold only private files, and make them private too."""
    private: dict[Path, bool] = {}
    for relative, file in files.items():
        for folder in Path(relative).parents:
            private[folder] = file.private and private.get(folder, True)
    for folder in sorted(private):
        if private[folder]:
            (destination / folder).mkdir(mode=0o700, parents=True, exist_ok=True)


def _refuse_clashes(names: Iterable[str]) -> None:
    """They are compared as the most forgiving disk would, or one file could silently replace another."""
    seen: dict[Path, str] = {}
    for relative in sorted(names, key=lambda name: len(Path(name).parts)):
        folded = Path(unicodedata.normalize("NFC", relative).casefold())
        for path in (folded, *folded.parents):
            if path in seen:
                raise _unsafe(relative, f"can't exist beside {seen[path]!r} on every disk")
        seen[folded] = relative


def _target(destination: Path, relative: str) -> Path:
    if relative and not all(map(usable_name, relative.split("/"))):
        raise _unsafe(relative, "is not a name that this system can use inside a folder")
    if in_git_folder(Path(relative)):
        raise _unsafe(relative, "is inside .git, where a file can run commands")
    target = destination / relative
    if resolve(destination, str(target)) != target:
        raise _unsafe(relative, "would be written through a symbolic link")
    blockers = [folder for folder in target.parents if folder.exists() and not folder.is_dir()]
    if blockers or (target.exists() and not target.is_file()):
        raise OperitError(
            Code.BAD_PATH,
            f"Nothing was written: {[*blockers, target][0]} is in the way. Choose another path.",
        )
    return target


def _unsafe(relative: str, reason: str) -> OperitError:
    return OperitError(
        Code.BAD_PATH, f"Nothing was written: {relative[:200]!r} {reason}. Get the other files by name."
    )
