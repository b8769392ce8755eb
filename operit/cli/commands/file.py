"""The files that the Space shares."""

import shlex
from pathlib import Path, PurePosixPath

import click
import msgspec

from operit.api.files import FileInfo, ListFiles, RemoveFiles
from operit.api.wording import listed
from operit.cli.framework import Group, connected
from operit.cli.inputs import PATH, absolute
from operit.cli.output import Output, caution
from operit.cli.text import byte_size, count
from operit.cli.transfer import ABSENCES, download, files_at, prepare_download, upload
from operit.client.connection import gather
from operit.host.tools.names import closest, spelled, suggestion
from operit.link.caller import Caller
from operit.link.errors import Code, OperitError
from operit.store.layout import FILES


@click.group(cls=Group)
def file() -> None:
    """Carry files and folders between devices."""


@file.command("put")
@click.argument("path", type=PATH)
@click.option("--name", metavar="NAME", help="What the Space calls it (default: its own name).")
@connected
async def put(node: Caller, out: Output, path: Path, name: str | None) -> None:
    """Share a file or a folder, in place of what had that name.

    A folder goes without .git, symbolic links, and what git ignores.
    """
    place = _place(name or (path.name if path.name not in ("", "..") else Path(absolute(path)).name))
    if not name and spelled(place) != place:
        raise OperitError(
            Code.BAD_NAME, f"{spelled(_name(place))} can't be a shared name. Give another with --name."
        )
    sources = files_at(path, out)
    before = await gather(node, ListFiles(place))
    stored = await upload(node, out, place, sources)
    kept = {(it.path, it.digest) for it in stored}
    replaced = [_name(it.path) for it in before if (it.path, it.digest) not in kept]
    size = sum(it.size for it in stored)
    out.done(
        f"Shared {_name(place)}: {count(len(stored), 'file')}, {byte_size(size)}.",
        {"name": _name(place), "size": size, "files": len(stored), "replaced": replaced},
    )
    if replaced:
        out.warn(
            f"This replaced {count(len(replaced), 'different file')} that the Space had under that name."
        )
    out.hint("On another device", f"file get {shlex.quote(_name(place))} PATH")


@file.command("get")
@click.argument("name")
@click.argument("path", type=PATH)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@connected
async def get(node: Caller, out: Output, name: str, path: Path, force: bool) -> None:
    """Copy a shared file or folder to PATH.

    If a file there differs, nothing is written.
    """
    place = _place(name)
    if not (files := await gather(node, ListFiles(place))):
        raise await _not_found(node, name)
    path = folder = Path(absolute(path))
    if files[0].path == place and path.is_dir():  # as `cp` does
        place, _, own_name = place.rpartition("/")
        path = folder / own_name
    plan = prepare_download(files, place, folder, force=force)
    split = [str(target) for target in plan if target.exists() and target.stat().st_nlink > 1]
    await download(node, out, plan)
    if split:
        out.warn(f"Other hard links to these keep the old content: {listed(split)}.")
    same = f"; {len(files) - len(plan):,} already the same" if len(plan) < len(files) else ""
    out.done(
        f"Copied {name} to {path}: {count(len(plan), 'file')} written{same}.",
        {"name": name, "path": str(path), "files": len(files), "written": len(plan)},
    )


@file.command("list")
@click.argument("folder", metavar="[FOLDER]", required=False)
@connected
async def list_files(node: Caller, out: Output, folder: str | None) -> None:
    """List the shared files."""
    files = await gather(node, ListFiles(_place(folder) if folder else FILES.path))
    out.data([{"name": _name(it.path), **msgspec.structs.asdict(it)} for it in files])
    out.table(
        ["NAME", "SIZE", ""],
        [[_name(it.path), byte_size(it.size), caution(_remark(it))] for it in files],
        "No files are shared.",
    )


@file.command("remove")
@click.argument("name")
@connected
async def remove(node: Caller, out: Output, name: str) -> None:
    """Remove a shared file or folder from every device."""
    if not (removed := await node.call(RemoveFiles(_place(name)))):
        raise await _not_found(node, name)
    out.done(f"Removed {name}: {count(removed, 'file')}.", {"name": name, "removed": removed})


def _place(name: str) -> str:
    return f"{FILES.path}/{name.rstrip('/')}"


def _name(place: str) -> str:
    return place.removeprefix(f"{FILES.path}/")


def _remark(info: FileInfo) -> str:
    if not info.available:
        return ABSENCES[info.presence]
    return "from a concurrent edit" if info.conflict else ""


async def _not_found(node: Caller, name: str) -> OperitError:
    paths = [PurePosixPath(_name(it.path)) for it in await gather(node, ListFiles(FILES.path))]
    near = suggestion(closest(name, {str(each) for path in paths for each in (path, *path.parents[:-1])}))
    return OperitError(Code.NOT_FOUND, f"Nothing is shared as {name!r}.{near} See `operit file list`.")
