"""Copying files and folders between this disk and the Space, a chunk at a time."""

import hashlib
import os
import stat
import unicodedata
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from operit.api.files import CHUNK_BYTES, FileInfo, ListFiles, PutFiles, ReadBody, Upload
from operit.cli.framework import chosen_identity
from operit.cli.output import Output
from operit.cli.text import byte_size
from operit.client.connection import gather
from operit.host.atomic import holds, replacing
from operit.host.paths import in_git_folder, open_regular, usable_name
from operit.link.caller import Caller
from operit.link.errors import OperitError
from operit.link.world import World

MAX_FILES = 10_000
MAX_NAMED_FILES = 5  # in a refusal


def files_at(path: Path, out: Output) -> dict[str, Path]:
    """By their names within `path`; a lone file's is "". A folder goes as `share_file` would send it."""
    from operit.host.scanner import Place, Query, Scan

    if not stat.S_ISDIR(path.stat().st_mode):
        return {"": path}
    root = os.fsencode(path.resolve())
    keys = os.fsencode(chosen_identity().home.resolve() / "runtime")  # in case the folder is above them
    findings = Scan(Query(Place(root, root, [keys]), MAX_FILES, links=False)).run()
    if findings.more:
        raise OperitError("TOO_LARGE", f"{path} has over {MAX_FILES:,} files. Put an archive of it instead.")
    if not findings.hits:
        raise OperitError("NOT_FOUND", f"{path} is empty, or .gitignore names all of it. Put files by name.")
    if findings.skipped:
        out.warn(f"Left out: {', '.join(map(os.fsdecode, findings.skipped))}.")
    return {(name := os.fsdecode(hit.path)): path / name for hit in findings.hits}


async def upload(node: Caller, out: Output, place: str, sources: dict[str, Path]) -> list[FileInfo]:
    statuses = {name: path.stat() for name, path in sources.items()}
    if odd := next((sources[name] for name, it in statuses.items() if not stat.S_ISREG(it.st_mode)), None):
        raise OperitError("NOT_A_FILE", f"{odd} is a pipe, socket or device. Save it to a file first.")
    total = byte_size(sum(status.st_size for status in statuses.values()))
    with out.progress() as progress:

        async def chunks() -> AsyncIterator[bytes]:
            sent = 0
            for path in sources.values():
                with open_regular(path) as file:
                    while chunk := file.read(CHUNK_BYTES):
                        yield chunk
                        progress(f"Storing: {byte_size(sent := sent + len(chunk))} of {total}")
                yield b""

        uploads = [Upload(name, bool(status.st_mode & stat.S_IXUSR)) for name, status in statuses.items()]
        return await node.push(PutFiles(place, uploads), chunks())


async def read_small(node: Caller, path: str) -> str | None:
    """The text of one of the Space's files, or None if there is none."""
    for file in await gather(node, ListFiles(path)):
        if file.path == path:
            async with node.watch(ReadBody(file.digest)) as chunks:
                return b"".join([chunk async for chunk in chunks]).decode("utf-8-sig", "replace")
    return None


def plan_download(files: Sequence[FileInfo], place: str, path: Path, *, force: bool) -> dict[Path, FileInfo]:
    """The files to write, once all are known to be safe. Other devices chose their names."""
    targets = {_target(path, file.path.removeprefix(place).lstrip("/")): file for file in files}
    # Compared as the most forgiving disk would, or one file could replace another.
    folded = {Path(unicodedata.normalize("NFC", file.path).casefold()) for file in files}
    if len(folded) < len(files) or any(folded.intersection(name.parents) for name in folded):
        raise _unsafe("some of its names differ only in letter case, or are both a file and a folder")
    wanted = {target: file for target, file in targets.items() if not holds(target, file.size, file.digest)}
    if not force and (changed := [str(target) for target in wanted if target.exists()]):
        rest = len(changed) - MAX_NAMED_FILES
        names = ", ".join(changed[:MAX_NAMED_FILES]) + (f" and {rest:,} more" if rest > 0 else "")
        raise OperitError(
            "WOULD_OVERWRITE",
            f"Nothing was written, because it would replace different content: {names}. "
            "Choose another PATH, or add --force.",
        )
    return wanted


async def download(node: Caller, out: Output, plan: dict[Path, FileInfo]) -> None:
    total, received = byte_size(sum(file.size for file in plan.values())), 0
    with out.progress() as progress:
        for target, file in plan.items():
            if not file.available:
                progress(f"Waiting for {file.path} to reach this device")
            digest = hashlib.sha256()
            with replacing(target, World(), executable=file.executable) as copy:
                async with node.watch(ReadBody(file.digest)) as chunks:
                    async for chunk in chunks:
                        copy.write(chunk)
                        digest.update(chunk)
                        progress(f"Copying: {byte_size(received := received + len(chunk))} of {total}")
                if digest.hexdigest() != file.digest:
                    raise OperitError(
                        "BLOB_CORRUPT",
                        f"This device's copy of {file.path} is damaged, so {target} was not written. "
                        "Get it on another device, and check this disk.",
                    )


def _target(path: Path, relative: str) -> Path:
    if relative and (not all(map(usable_name, relative.split("/"))) or in_git_folder(Path(relative))):
        raise _unsafe(f"{relative[:200]!r} is inside .git, or is a name that this system can't use")
    target = path / relative
    if target.resolve() != target:
        raise _unsafe(f"{target} would be written through a symbolic link")
    blockers = [folder for folder in target.parents if folder.exists() and not folder.is_dir()]
    if blockers or (target.exists() and not target.is_file()):
        raise OperitError(
            "BAD_PATH", f"Nothing was written: {[*blockers, target][0]} is in the way. Choose another PATH."
        )
    return target


def _unsafe(reason: str) -> OperitError:
    return OperitError("BAD_PATH", f"Nothing was written: {reason}. Get the other files by name.")
