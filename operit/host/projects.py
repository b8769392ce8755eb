"""Which folder each project is on this device.

A local project is found only through `with_local`, which only local chats are given. To everything
else this device lacks it. The mark is on the folder, so no second name gets around it.
"""

import copy
import os
import re
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import trio
from msgspec.structs import replace

from operit.api.host import Project
from operit.host.deadlines import move_on_after_awake
from operit.host.ignores.repository import git_command
from operit.host.interface import Workplace
from operit.host.permissions.paths import Fence, holds_home, repository_around
from operit.host.sandbox.sandbox import Sandbox
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.store.local import ControlStore, LocalValue

GIT_SECONDS = 5
MAX_NAME_CHARACTERS = 100

Folders = dict[str, Project]  # by name in lower case, so that "API" here is "api" there


class Projects:
    def __init__(
        self, control: ControlStore, world: World, sandbox: Sandbox, workspace: Path, runtime: Path
    ) -> None:
        self._stored = LocalValue[Folders](control, "host.projects", Folders, {})
        self._world = world
        self._sandbox = sandbox
        self._workspace = workspace
        self._runtime = runtime
        self._finds_local = False

    def with_local(self) -> "Projects":
        """The same projects, as local chats see them."""
        view = copy.copy(self)
        view._finds_local = True
        return view

    def all(self) -> list[Project]:
        return [replace(it, local=self.is_local(it.name)) for _, it in sorted(self._stored.value.items())]

    def is_local(self, name: str) -> bool:
        """Whether it is marked, or lies in one that is."""
        project = self._stored.value.get(name.casefold())
        return bool(project and any(Path(project.folder).is_relative_to(it.folder) for it in self._marked()))

    def check_can_leave(self, folder: Path) -> None:
        """Before a workspace is brought to another device."""
        if any(Path(it.folder).is_relative_to(folder) for it in self._marked()):
            raise OperitError(
                Code.LOCAL_ONLY,
                f"The workspace, {folder}, holds a folder that never leaves this device, so it is not brought. "
                "Use share_file, or a chat in a project's own folder.",
            )

    async def add(self, name: str, folder: str, *, local: bool = False) -> Project:
        """Add it, or point it at another folder. One that is local stays so."""
        if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable() and name == name.strip()):
            raise OperitError(
                Code.BAD_NAME,
                f"A project's name is 1 to {MAX_NAME_CHARACTERS} printable characters, with no space "
                "at either end. Choose another.",
            )
        local = local or self.is_local(name)
        path = await self._world.run_blocking(lambda: self._checked(folder, local=local))
        project = Project(name, str(path), local)
        await self._stored.update(lambda known: known | {name.casefold(): project})
        return replace(project, local=self.is_local(name))

    async def register(self, folder: str) -> str:
        """The name of the project for the repository around `folder`, or for `folder`. It is added if new."""
        path = await self._world.run_blocking(lambda: self._checked(folder))
        root = await self._world.run_blocking(lambda: _project_root(path))
        around = await self._world.run_blocking(lambda: self._marked_around(path))
        # The root would not count as local if it lies above that folder, or spells it in another letter case.
        if around and not root.is_relative_to(around.folder):
            return around.name
        if name := _name_for(self._stored.value, root):
            return name
        # Clones agree on where they came from, whatever their folders are called.
        remote = await self._git(root, "config", "--get", "remote.origin.url") if _is_clone(root) else None
        stem = _name_from(remote or "") or _name_from(root.name) or "project"

        def with_project(known: Folders) -> Folders:
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = _name_for(known, root) or next(name for name in names if name.casefold() not in known)
            return known | {name.casefold(): Project(name, str(root))}

        await self._stored.update(with_project)
        return _name_for(self._stored.value, root)

    async def remove(self, name: str) -> None:
        key = name.casefold()
        if key not in self._stored.value:
            raise OperitError(
                Code.NOT_FOUND, f"This device has no project {name!r}. See `operit project list`."
            )
        await self._stored.update(lambda known: {other: known[other] for other in known if other != key})

    def locate(self, name: str | None, copy: Path | None = None) -> tuple[Path, bool]:
        """Where a chat works, and whether that is what it asked for. It blocks."""
        if copy:
            return copy, True
        is_hidden = name and self.is_local(name) and not self._finds_local
        project = self._stored.value.get(name.casefold()) if name and not is_hidden else None
        if project and os.path.isdir(project.folder):  # noqa: PTH112 (never raises)
            return Path(os.path.realpath(project.folder)), True
        return Path(os.path.realpath(self._workspace)), not name

    async def workplace(self, name: str | None, copy: Path | None = None) -> Workplace:
        def look() -> Workplace:
            folder, found = self.locate(name, copy)
            return Workplace(str(folder), found)

        return await self._world.run_blocking(look)

    async def checkout(self, name: str | None) -> str:
        folder, found = await self._world.run_blocking(lambda: self.locate(name))
        root = await self._world.run_blocking(lambda: _project_root(folder))
        if not (found and _is_clone(root)):
            return ""
        status = await self._git(root, "status", "--porcelain=v2", "--branch")
        if status is None:
            return "commit unknown (git status failed)"
        lines = status.split("\n")
        facts = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
        changes = sum(not line.startswith("#") for line in lines)
        commit = facts["branch.oid"][:12].replace("(initial)", "no commit")
        state = f"{changes} uncommitted change{'' if changes == 1 else 's'}" if changes else "clean"
        return f"{facts['branch.head']} at {commit}, {state}"

    def _marked(self) -> list[Project]:
        return [project for project in self._stored.value.values() if project.local]

    def _marked_around(self, path: Path) -> Project | None:
        """By identity, and not only by name. It blocks."""
        return next((it for it in self._marked() if Fence([it.folder]).refusal(path)), None)

    def _checked(self, folder: str, *, local: bool = False) -> Path:
        if not (Path(folder).is_absolute() and os.path.isdir(folder)):  # noqa: PTH112
            raise OperitError(Code.NOT_A_FOLDER, f"{folder} is not a folder. Give the whole path of one.")
        path = Path(os.path.realpath(folder))
        Fence([str(self._runtime)]).check(path)
        if local and Path(os.path.realpath(self._workspace)).is_relative_to(path):
            raise OperitError(
                Code.BAD_PATH,
                f"{path} holds the default workspace, where shared chats work, so it can't be local. "
                "Choose another folder.",
            )
        return path

    async def _git(self, root: Path, *arguments: str) -> str | None:
        with suppress(OSError, OperitError, subprocess.CalledProcessError):
            variables = await self._sandbox.git_variables_in(root)
            async with move_on_after_awake(GIT_SECONDS):
                process = await trio.run_process(
                    git_command(root, variables, *arguments),
                    env=variables,
                    capture_stdout=True,
                    stderr=subprocess.DEVNULL,
                )
                return process.stdout.decode(errors="replace").strip()
        return None


def _name_from(location: str) -> str:
    """The last part of a URL or path, which may go on with `/`, `/.` or `/.git`."""
    parts = [part for part in re.split(r"[/:\\]", location) if part not in ("", ".", ".git")]
    last = parts[-1].removesuffix(".git") if parts else ""
    return re.sub(r"[^\w.-]+", "-", last).strip("-.")[: MAX_NAME_CHARACTERS - 10]


def _project_root(folder: Path) -> Path:
    """Dotfiles kept in git don't make the whole home folder one project."""
    root = repository_around(folder)
    return root if root and not holds_home(root) else folder


def _is_clone(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _name_for(known: Folders, root: Path) -> str:
    return next((project.name for project in known.values() if project.folder == str(root)), "")
