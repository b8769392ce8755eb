"""The tool that copies a shared file or folder to this disk."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from operit.api.wording import listed
from operit.host.permissions.policy import Action, ShownFile
from operit.host.permissions.screen import usually_secret
from operit.host.platform.atomic import adopt_mode, replacing
from operit.host.tools.diffs import difference
from operit.host.tools.names import closest, file_count, look_alike, suggestion
from operit.host.tools.seen import ABSENT, Seen, changing, version_of
from operit.host.tools.sharing import SharedFile, subject_of
from operit.host.tools.toolkit import Implied, Preview, ToolContext, tool
from operit.host.tools.unpacking import make_private_folders, plan_unpacking, refuse_overwriting
from operit.link.errors import Code, OperitError
from operit.store.room import require_room, size_on_disk

DIFF_CHARACTERS = 8_000  # for all the files together
MAX_DIFFED_BYTES = 2**20


class FetchFile(msgspec.Struct):
    """Copy the shared file or folder `name` to `path` on this device. If files there differ, nothing is
    written and they are named, unless `overwrite` is true. Other files are never removed."""

    name: str
    path: str
    overwrite: bool = False


class _Plan(msgspec.Struct, frozen=True):
    wanted: dict[Path, SharedFile]  # those that aren't here yet
    replaced: dict[Path, bytes]  # the version of each that has other content here


class _Report(msgspec.Struct):
    diffs: str = ""
    split: list[str] = []  # files that had other hard links


async def _preview(arguments: FetchFile, context: ToolContext) -> Preview:
    files = await _find(arguments.name, context)
    plan = await context.world.run_blocking(partial(_plan, files, context, arguments.overwrite))
    lines = [f"name: {arguments.name}", f"It writes {file_count(len(plan.wanted))}."]
    if plan.replaced:
        lines.append(f"It overwrites {listed(map(context.shown, plan.replaced))}.")
    return Preview("\n".join(lines), plan)


async def _renaming_a_secret(arguments: FetchFile, context: ToolContext) -> Implied | None:
    """Secrets are known by name, so a copy under another name could be read with no question."""
    for file in await context.shared.find(arguments.name.rstrip("/")):
        name = f"{arguments.name}/{file.relative}".rstrip("/")
        if usually_secret(f"/{name}") and not usually_secret(str(context.path / file.relative)):
            shown = ShownFile(f"/{name}", subject_of(name), secret=True)
            action = Action("read_file", "read", subject_of(name), in_workspace=True, shows=(shown,))
            return Implied(action, f"Under its new name, {name} could be read with no question.")
    return None


@tool("fetch_file", "write", subject="path", preview=_preview, implies=_renaming_a_secret)
async def fetch_file(arguments: FetchFile, context: ToolContext) -> str:
    files = await _find(arguments.name, context)
    make_plan = partial(_plan, files, context, arguments.overwrite)
    first = plan = await context.world.run_blocking(make_plan)
    bodies: dict[str, Path] = {}
    # Every body is here before the first write, so a device that goes away leaves no half-made folder.
    # Waiting can take long, and the destination change meanwhile, so each wait is followed by a new plan.
    while missing := {file.digest for file in plan.wanted.values()} - bodies.keys():
        bodies.update(await context.shared.open(sorted(missing)))
        plan = await context.world.run_blocking(make_plan)
        changed = [path for path, version in plan.replaced.items() if version != first.replaced.get(path)]
        _refuse_changed(changed, "while the fetch waited", context)
    by_name = {file.relative: file for file in files}
    await context.world.run_blocking(partial(make_private_folders, by_name, context.path))
    report = _Report()
    async with context.recording([context.path / file.relative for file in files if file.relative]):
        for file in files:
            await context.world.run_blocking(partial(_place, file, plan, bodies, report, context))
    same = f"; {len(files) - len(plan.wanted)} already the same" if len(plan.wanted) < len(files) else ""
    destination = context.shown(context.path)
    lines = [f"Fetched {arguments.name!r} to {destination}: {file_count(len(plan.wanted))} written{same}."]
    if plan.replaced:
        lines.append(f"Overwritten: {listed(map(context.shown, plan.replaced))}.{report.diffs}")
    if report.split:
        lines.append(f"[Other hard links to these keep the old content: {listed(report.split)}]")
    return "\n".join(lines + await context.world.run_blocking(partial(context.link_note, arguments.path)))


async def _find(name: str, context: ToolContext) -> Sequence[SharedFile]:
    name = name.rstrip("/")
    files = await context.shared.find(name) if name else []
    if files:
        return files
    paths = [PurePosixPath(file.relative) for file in await context.shared.find("")]
    names = sorted({str(each) for path in paths for each in (path, *path.parents[:-1])})
    if meant := look_alike(name, names):
        return await context.shared.find(meant)
    namesakes = [other for other in names if other.endswith(f"/{name}")]
    near = await context.world.run_blocking(partial(closest, name, names)) or namesakes
    tops = listed(other for other in names if "/" not in other)
    hint = suggestion(near) or (f" These are shared: {tops}." if tops else "")
    raise OperitError(Code.NOT_FOUND, f"Nothing is shared as {name!r}.{hint} Use share_file first.")


def _plan(files: Sequence[SharedFile], context: ToolContext, overwrite: bool) -> _Plan:
    for file in files:  # first, so that not even a comparison reads a forbidden file
        target = context.path / file.relative
        context.fence.check(target)
        if context.denies(target):
            raise OperitError(
                Code.FORBIDDEN, f"Nothing was written: a rule denies {target}. Get the other files by name."
            )
    wanted = plan_unpacking({file.relative: file for file in files}, context.path)
    if not overwrite:
        refuse_overwriting(wanted, context.shown, "overwrite=true")
    replaced = {target: version_of(target) for target in wanted if target.exists()}
    records = {target: context.recall(target) for target in replaced}
    changed = [target for target, seen in records.items() if seen and seen.version != replaced[target]]
    _refuse_changed(changed, "since you last read or wrote them", context)
    if wanted:
        disk = next(folder for folder in (context.path, *context.path.parents) if folder.is_dir())
        size = sum(size_on_disk(file.size) for file in wanted.values())
        require_room(context.shown(context.path), size, disk, context.world)
    return _Plan(wanted, replaced)


def _refuse_changed(paths: Sequence[Path], when: str, context: ToolContext) -> None:
    if paths:
        raise OperitError(
            Code.WOULD_OVERWRITE,
            f"Nothing was written, because these have changed here {when}: {listed(map(context.shown, paths))}. "
            "Read them first, or choose another path.",
        )


def _place(
    file: SharedFile, plan: _Plan, bodies: Mapping[str, Path], report: _Report, context: ToolContext
) -> None:
    target = context.path / file.relative
    if target not in plan.wanted:
        adopt_mode(target, executable=file.executable, private=file.private)
        return
    name, body = context.shown(target), bodies[file.digest]
    with changing:
        # Writing a large folder takes long enough for somebody to save a file in it.
        if version_of(target) != plan.replaced.get(target, ABSENT):
            raise OperitError(
                Code.WOULD_OVERWRITE,
                f"The fetch stopped part of the way, because {name} has just changed here. Read it first.",
            )
        if target in plan.replaced:
            if target.stat().st_nlink > 1:
                report.split.append(name)
            report.diffs += _diff(target, body, DIFF_CHARACTERS - len(report.diffs), context)
        with (
            body.open("rb") as source,
            replacing(
                target, context.world, executable=file.executable, private=file.private, is_copy=True
            ) as copy,
        ):
            shutil.copyfileobj(source, copy)
        if context.recall(target):
            context.remember(target, Seen(version_of(target), lines=0))


def _diff(target: Path, body: Path, limit: int, context: ToolContext) -> str:
    is_small = max(target.stat().st_size, body.stat().st_size) <= MAX_DIFFED_BYTES
    if limit > 0 and is_small and not context.withholds(target):
        before, after = target.read_bytes(), body.read_bytes()
        if b"\0" not in before and b"\0" not in after:
            texts = [data.decode(errors="backslashreplace") for data in (before, after)]
            return "\n" + difference(context.shown(target), texts[0], texts[1], limit)
    return ""
