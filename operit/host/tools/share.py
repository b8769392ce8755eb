"""The tool that puts a file or folder in the Space's synced files."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec
from msgspec.structs import replace

from operit.api.wording import listed
from operit.host.permissions.policy import Action
from operit.host.platform.atomic import holds
from operit.host.platform.entries import HAS_MODES
from operit.host.tools.finding import place, scan
from operit.host.tools.names import file_count, spelled
from operit.host.tools.packing import sources_at
from operit.host.tools.queries import Query
from operit.host.tools.sharing import SharedFile, Source, subject_of
from operit.host.tools.toolkit import Implied, ToolContext, tool
from operit.link.errors import Code, OperitError

MAX_SHARED_FILES = 10_000


class ShareFile(msgspec.Struct):
    """Share a file or folder with the user's other devices, where fetch_file gets it by `name` (by default,
    its own). This replaces what had that name. A folder goes without .git and what git ignores."""

    path: str
    name: str = ""


class _Parcel(msgspec.Struct, frozen=True):
    """What is about to be shared."""

    sources: dict[str, Source]  # by `SharedFile.relative`
    notes: Sequence[str] = ()  # lines on what it goes without


async def _replacing_others(arguments: ShareFile, context: ToolContext) -> Implied | None:
    """Sharing only reads this disk, but the Space may hold the only copy of what it replaces."""
    name = _name(arguments, context)
    theirs = [file for file in await context.shared.find(name) if file.chat != context.job.chat_id]
    if theirs:
        # Why it can't be shared is told only once the path has been permitted.
        with suppress(OSError, OperitError):
            parcel = _succeeding(theirs, await _pack(context))
            theirs = await context.world.run_blocking(partial(_lost, theirs, parcel))
    if not theirs:
        return None
    who = " and ".join(sorted({"another chat" if file.chat else "the user" for file in theirs}))
    reason = (
        f"It replaces or removes what {who} shared: {_names(name, theirs)}. Another `name` would keep that."
    )
    lost = tuple(subject_of(f"{name}/{file.relative}".rstrip("/")) for file in theirs)
    return Implied(Action("share_file", "write", subject_of(name), changes=lost), reason, basis=theirs)


@tool("share_file", "read", subject="path", implies=_replacing_others)
async def share_file(arguments: ShareFile, context: ToolContext) -> str:
    name = _name(arguments, context)
    await _require_folders(name, context)
    before = await context.shared.find(name)
    parcel = _succeeding(before, await _pack(context))
    lost = await context.world.run_blocking(partial(_lost, before, parcel))
    await context.shared.put(name, parcel.sources, context.job.chat_id)
    lone = parcel.sources.get("")
    size = f"{lone.size:,} bytes" if lone else file_count(len(parcel.sources))
    lines = [f"Shared as {name!r} ({size}).", *parcel.notes]
    if lost:
        lines.append(f"[Replaced or removed in the Space: {_names(name, lost)}]")
    linked = [context.shown(source.path) for source in parcel.sources.values() if source.is_hard_linked]
    if linked:
        lines.append(f"[Hard links, which arrive as separate files: {listed(linked)}]")
    return "\n".join(lines + await context.world.run_blocking(partial(context.link_note, arguments.path)))


def _name(arguments: ShareFile, context: ToolContext) -> str:
    typed = Path(arguments.path).name
    name = arguments.name.rstrip("/") or (context.path.name if typed in ("", "..", "~") else typed)
    if not name or spelled(name) != name or "\\" in name:
        raise OperitError(
            Code.BAD_NAME,
            f"{spelled(name) or arguments.path} can't be a shared name. Give a `name` such as notes/plan.md.",
        )
    return name


async def _require_folders(name: str, context: ToolContext) -> None:
    """A name that is both a file and a folder could no longer be fetched."""
    for above in map(str, PurePosixPath(name).parents[:-1]):
        if any(not file.relative for file in await context.shared.find(above)):
            raise OperitError(
                Code.BAD_NAME, f"{above!r} is a shared file, not a folder. Choose another name."
            )


async def _pack(context: ToolContext) -> _Parcel:
    status = await context.world.run_blocking(context.path.stat)
    if not stat.S_ISDIR(status.st_mode):
        return _Parcel(await context.world.run_blocking(partial(sources_at, context.path, [""])))
    findings = await scan(Query(await place(context), MAX_SHARED_FILES, to_share=True), context)
    if findings.more:
        raise OperitError(
            Code.TOO_LARGE, f"{context.path} has over {MAX_SHARED_FILES:,} files. Share an archive."
        )
    if not findings.hits:
        skipped = "".join(f" Skipped: {each}." for each in findings.left_out())
        raise OperitError(
            Code.NOT_FOUND, f"{context.path} has no file to share.{skipped} Share files by name."
        )
    names = [os.fsdecode(hit.path) for hit in findings.hits]
    sources = await context.world.run_blocking(
        partial(sources_at, context.path, names, workspace=context.folder)
    )
    notes = [f"[Skipped: {each}]" for each in findings.left_out()]
    return _Parcel(sources, notes + [f"[Note: {doubt}.]" for doubt in findings.doubts])


def _succeeding(shared: Sequence[SharedFile], parcel: _Parcel) -> _Parcel:
    """A disk without permission bits can't have changed them, so a file keeps those of the one it replaces."""
    if HAS_MODES:
        return parcel
    heirs = {
        file.relative: replace(
            parcel.sources[file.relative], executable=file.executable, private=file.private
        )
        for file in shared
        if file.relative in parcel.sources
    }
    return replace(parcel, sources=parcel.sources | heirs)


def _lost(shared: Sequence[SharedFile], parcel: _Parcel) -> list[SharedFile]:
    """Those that the parcel doesn't hold as they are."""

    def stays(file: SharedFile) -> bool:
        source = parcel.sources.get(file.relative)
        if source is None or (source.executable, source.private) != (file.executable, file.private):
            return False
        return holds(source.path, file.size, file.digest)

    return [file for file in shared if not stays(file)]


def _names(name: str, files: Sequence[SharedFile]) -> str:
    return listed(f"{name}/{file.relative}".rstrip("/") for file in files)
