"""The sandbox of one command: how to start it there, and what to say when it has ended."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from operit.api.wording import listed
from operit.host.platform import bubblewrap
from operit.host.sandbox.places import SECRET_VARIABLE, WAYS_OUT
from operit.host.sandbox.repositories import FILTER_SETTINGS
from operit.host.sandbox.scratch import STAND_IN_TEXT
from operit.host.sandbox.survey import Found

NAMED_FILES = 8
_HOW_TO_ASK = "If it needs more, run it again with unsandboxed=true, which asks the user."
_READ_ONLY = "only the workspace and /tmp can be written, and not git's hooks and settings or editors' files"
_HIDDEN = "keys, secret and denied files, local projects, sockets and the device's own /tmp are hidden"
_NO_NETWORK = "there is no network, and each command has a localhost of its own"
_SURE_SIGNS = {
    _READ_ONLY: re.compile(r"read-only file ?system|EROFS|resource busy|EBUSY|cross-device link", re.I),
    _HIDDEN: re.compile(re.escape(STAND_IN_TEXT[:12].decode())),
    _NO_NETWORK: re.compile(
        r"network is unreachable|not resolve|name resolution|EAI_AGAIN|ENETUNREACH", re.I
    ),
}
# These count only if it failed, since they often have other causes.
_SIGNS = {
    _HIDDEN: re.compile(
        r"permission denied|not permitted|EACCES|gpg failed|\.sock|no new privileges|^(bwrap|sudo):"
        r"|connect to bus|/(tmp|run)/.*no such file|no such file.*/(tmp|run)/",
        re.I | re.MULTILINE,
    ),
    _NO_NETWORK: re.compile(
        r"connection refused|ECONNREFUSED|(failed to|not|n't|unable to) connect|ENOTFOUND|dial tcp"
        r"|service not known|dns error|\b(curl|wget)\b",
        re.I,
    ),
}


class Enclosure(msgspec.Struct, frozen=True, kw_only=True):
    program: str
    walls: bubblewrap.Walls
    folder: Path
    cache: str  # as the command sees it
    hidden_names: frozenset[str]  # of the project's hidden files
    guarded: Mapping[str, int | None]  # each with its inode
    survey_again: Callable[[], Found]

    def enter(self, given: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """What goes before the command, and the variables to start that with."""
        variables = {name: value for name, value in given.items() if self._passes(name)}
        variables |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), "/tmp")
        variables |= {"XDG_CACHE_HOME": self.cache, "npm_config_cache": f"{self.cache}/npm"}
        if self.hidden_names:
            settings = given.get("GIT_CONFIG_PARAMETERS", "")
            variables["GIT_CONFIG_PARAMETERS"] = f"{settings} {FILTER_SETTINGS}".strip()
        if bubblewrap.is_root():  # As root, tar insists on giving files away, which nobody here can.
            variables.setdefault("TAR_OPTIONS", "--no-same-owner")
        variables, options = bubblewrap.deferring_loader_variables(variables)
        line = bubblewrap.command_line(self.program, self.walls, "--chdir", str(self.folder), *options)
        return line, variables

    def inspect(self) -> str:
        """For when the command has ended: sentences on what it left that could run outside. It blocks."""
        found = self.survey_again()
        now = inodes(found.guarded)
        new = {path for path, inode in now.items() if self.guarded.get(path) != inode}
        removed = remove_redirections(found, new)
        notes = []
        if removed:
            notes.append(f"The sandbox removed {self._named(removed)}, which would redirect git's settings.")
        if new - removed:
            notes.append(
                f"It made {self._named(new - removed)}, which other programs may run outside the sandbox "
                "or a rule denies. Tell the user."
            )
        return " ".join(notes)

    def explain(self, command: str, output: str, *, failed: bool) -> str:
        """Sentences on the walls that it seems to have met, if any."""
        text = f"{command}\n{output}"
        met = [wall for wall, sign in _SURE_SIGNS.items() if sign.search(output)]
        if failed:
            met += [wall for wall, sign in _SIGNS.items() if sign.search(text)]
        names = self.hidden_names & set(re.split(r"[\s/'\"`:,()<;]", text if failed else command))
        met += [f"{name!r} is a stand-in for a hidden file" for name in sorted(names)[:NAMED_FILES]]
        met = [wall for wall in dict.fromkeys(met) if wall != _NO_NETWORK or not self.walls.network]
        return f"It ran in the sandbox, where {'; '.join(met)}. {_HOW_TO_ASK}" if met else ""

    def _passes(self, name: str) -> bool:
        # Without the network, a proxy would only keep a test from its own server.
        is_useless = not self.walls.network and name.lower().endswith("_proxy")
        return not (is_useless or name in WAYS_OUT or SECRET_VARIABLE.fullmatch(name))

    def _named(self, paths: set[str]) -> str:
        names = [repr(path.removeprefix(f"{self.folder}/")) for path in sorted(paths)]
        return listed(names, NAMED_FILES)


def inodes(paths: Iterable[str]) -> dict[str, int | None]:
    found: dict[str, int | None] = {}
    for path in paths:
        with suppress(OSError):
            found[path] = os.lstat(path).st_ino
    return found


def remove_redirections(found: Found, suspects: set[str]) -> set[str]:
    """A `commondir` has git take its hooks and settings from elsewhere. Only a worktree has one by right."""
    removed = set()
    for folder in map(Path, found.git_folders):
        pointer = folder / "commondir"
        if str(pointer) in suspects and (folder.parent.name != "worktrees" or folder.name == ".git"):
            with suppress(OSError):
                pointer.unlink()
                removed.add(str(pointer))
    return removed
