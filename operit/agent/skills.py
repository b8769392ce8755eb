"""Loading a skill: its instructions, and a folder on this device with its other files."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio

from operit.agent.library import Library
from operit.api.files import Presence, some_files
from operit.api.skills import SKILL_FILE, SkillHeader, skill_name
from operit.api.wording import listed
from operit.host.instructions import InstructionReader
from operit.host.project_skills import ProjectSkill, ProjectSkills, find_skills
from operit.host.skill_folders import SkillFolders
from operit.link.errors import Code, OperitError
from operit.link.signal import Signal, wait_for_any
from operit.link.world import World
from operit.store.files import Body, StoredFile
from operit.store.layout import SKILLS
from operit.store.repository import Repository

_WAIT_SECONDS = 30  # for a skill's other files
_REST_SECONDS = 1
_LISTED_FILES = 40
_FOLDER_VARIABLE = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\{baseDir\}")  # Claude Code's, and OpenClaw's

log = logging.getLogger(__name__)


class Skills:
    """A workspace's own skill wins over the Space's of that name."""

    def __init__(
        self,
        *,
        library: Library,
        repository: Repository,
        folders: SkillFolders,
        reader: InstructionReader,
        world: World,
    ) -> None:
        self._library = library
        self._repository = repository
        self._folders = folders
        self._reader = reader
        self._world = world
        self._changing = trio.Lock()

    async def of_workspace(self, workspace: Path) -> ProjectSkills:
        return await self._world.run_blocking(partial(find_skills, workspace, self._reader))

    async def all(self, workspace: Path) -> dict[str, SkillHeader]:
        return await self.beside(await self.of_workspace(workspace))

    async def beside(self, own: ProjectSkills) -> dict[str, SkillHeader]:
        """The Space's, and a workspace's that have been found already."""
        return await self._library.skills() | {name: it.header for name, it in own.usable.items()}

    async def load(self, name: str, workspace: Path, relative: str = SKILL_FILE) -> str:
        return await self.load_beside(await self.of_workspace(workspace), name, relative)

    async def load_beside(self, own: ProjectSkills, name: str, relative: str = SKILL_FILE) -> str:
        if skill := own.usable.get(skill_name(name)):
            return _in_place(skill, relative)
        files = await self._files(name) or await self._files(name := skill_name(name))
        if not files:
            raise OperitError(
                Code.UNKNOWN_SKILL,
                f"There is no such skill here. There are: {', '.join(await self.beside(own)) or 'none'}. "
                "A project's own skills are only where its files are.",
            )
        if relative not in files:
            raise OperitError(Code.UNKNOWN_SKILL, f"It has no such file. It has: {_listed(list(files))}.")
        text = await self._library.text_of(files[relative])
        if relative != SKILL_FILE or len(files) == 1:
            return text
        others = _listed([path for path in files if path != SKILL_FILE])
        try:
            folder, lacking = await self._unpack(name, files)
        except (OperitError, OSError) as error:
            return (
                f"[Its folder couldn't be made here: {error} load_skill's `file` reads: {others}]\n\n{text}"
            )
        late = f"\nThese haven't reached this device yet: {some_files(lacking)}." if lacking else ""
        return _with_folder(text, folder, f"\nDon't edit it. It holds: {others}{late}")

    async def keep_folders(self, *changes: Signal) -> None:
        """A skill's folder follows it without being loaded again, since earlier chats know the path."""
        while True:
            events = [signal.next() for signal in changes]
            try:
                for name in await self._world.run_blocking(self._folders.names):
                    await self._refresh(name)
            except (OperitError, OSError) as error:
                log.warning("A skill's folder may be out of date: %s", error)
            await wait_for_any(*events)
            await trio.sleep(_REST_SECONDS)

    async def _files(self, name: str) -> dict[str, StoredFile]:
        place = f"{SKILLS.path}/{name}/"
        files = await self._repository.find(place[:-1]) if name and "/" not in name else []
        return {file.path.removeprefix(place): file for file in files if file.path.startswith(place)}

    async def _unpack(self, name: str, files: dict[str, StoredFile]) -> tuple[Path, list[str]]:
        """Also returns the files that aren't there, or only in an earlier version."""
        digests = [file.body.digest for path, file in files.items() if path != SKILL_FILE]
        await self._repository.obtain(digests, _WAIT_SECONDS)
        async with self._changing:
            files = await self._files(name)
            absent = await self._repository.obtain([file.body.digest for file in files.values()], 0)
            lacking = [path for path, file in files.items() if file.body.digest in absent]
            # An earlier version that is whole is of more use than a part of the new one.
            if lacking and name in await self._world.run_blocking(self._folders.names):
                return self._folders.root / name, lacking
            bodies = {path: file.body for path, file in files.items() if path not in lacking}
            return await self._write(name, bodies), lacking

    async def _refresh(self, name: str) -> None:
        async with self._changing:
            bodies = {path: file.body for path, file in (await self._files(name)).items()}
            if len(bodies) <= 1:
                await self._world.run_blocking(partial(self._folders.remove, name))
            elif not await self._world.run_blocking(partial(self._folders.has_version, name, bodies)):
                is_whole = all(
                    self._repository.presence(it.digest) is Presence.HERE for it in bodies.values()
                )
                if is_whole:
                    await self._write(name, bodies)

    async def _write(self, name: str, bodies: dict[str, Body]) -> Path:
        sources = await self._repository.open([body.digest for body in bodies.values()])
        return await self._world.run_blocking(partial(self._folders.unpack, name, bodies, sources))


def _in_place(skill: ProjectSkill, relative: str) -> str:
    if relative != SKILL_FILE:  # The workspace's files are read under this device's rules.
        raise OperitError(Code.USAGE, f"Use read_file for that. The skill's folder is {skill.folder}")
    rest = f"\n[{skill.file.name} goes on. Use read_file.]" if skill.file.goes_on else ""
    return _with_folder(skill.file.text + rest, skill.folder)


def _with_folder(text: str, folder: Path, more: str = "") -> str:
    """The folder comes first, where no shortening of the result can lose it."""
    place = (
        f"On this device, the skill's folder is {folder}\nIts relative paths start there. "
        f"On another device, load it again.{more}"
    )
    return f"[{place}]\n\n{_FOLDER_VARIABLE.sub(lambda _: str(folder), text)}"


def _listed(paths: Sequence[str]) -> str:
    """The shallowest first, since deep ones are mostly a script's own data."""
    return listed(sorted(paths, key=lambda path: path.count("/")), _LISTED_FILES)
