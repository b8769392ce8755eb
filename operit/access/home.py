"""Where identities live on disk."""

import errno
import os
import re
from pathlib import Path

import msgspec

from operit.link.errors import Code, OperitError

DEFAULT_IDENTITY = "default"
_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,39}")


class Identity(msgspec.Struct, frozen=True):
    """The top boundary: two identities share nothing but the home folder."""

    home: Path
    name: str

    @property
    def runtime(self) -> Path:
        return self.home / "runtime" / "identities" / self.name

    @property
    def workspace(self) -> Path:
        return self.home / "workspace" / "identities" / self.name

    @property
    def skills(self) -> Path:
        """Copies of the Space's skills, for tools to use. They can be made again."""
        return self.home / "workspace" / "skills" / self.name

    @property
    def copies(self) -> Path:
        """Working copies of other devices' projects. They can hold changes that haven't gone home."""
        return self.home / "workspace" / "copies" / self.name

    @property
    def kept(self) -> Path:
        """Versions of files that a merge or a working copy had no place for."""
        return self.home / "workspace" / "kept" / self.name

    @property
    def scratch(self) -> Path:
        """The temporary and cache folders of sandboxed commands. They can be made again."""
        return self.home / "workspace" / "sandbox" / self.name

    def create(self) -> None:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            (self.home / "runtime").mkdir(mode=0o700, exist_ok=True)
            self.runtime.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            cause = f"Could not create {error.filename}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OperitError(Code.DISK_FULL, f"{cause} Free some space and try again.") from error
            raise OperitError(Code.STORAGE_ERROR, f"{cause} Choose another --home.") from error


class Home:
    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            import platformdirs  # only needed without --home

            path = platformdirs.user_data_path("operit", appauthor=False)
        self.path = path.expanduser().absolute()
        self._active_file = self.path / "runtime" / "active-identity"

    def identity(self, name: str | None = None) -> Identity:
        """By name, or the active one. It need not exist yet."""
        # Lower case, since some file systems would give "Work" and "work" one folder and others two.
        name = (name or self._active_name()).lower()
        if not _NAME.fullmatch(name):
            raise OperitError(
                Code.BAD_NAME, f"{name!r} can't name an identity. Use up to 40 letters, digits, '-' and '_'."
            )
        return Identity(self.path, name)

    def identities(self) -> list[Identity]:
        folders = sorted(self.path.glob("runtime/identities/*/"))
        return [Identity(self.path, folder.name) for folder in folders if _NAME.fullmatch(folder.name)]

    def activate(self, identity: Identity) -> None:
        draft = self._active_file.with_suffix(".tmp")  # a full disk would otherwise leave it empty
        draft.write_text(identity.name + "\n", encoding="utf-8")
        draft.replace(self._active_file)

    def is_active(self, identity: Identity) -> bool:
        return self._saved_name() == identity.name

    def _saved_name(self) -> str:
        if not self._active_file.exists():
            return DEFAULT_IDENTITY
        return self._active_file.read_text(encoding="utf-8-sig", errors="replace").strip().lower()

    def _active_name(self) -> str:
        name = self._saved_name()
        # Any other name would be made as a new identity, which has none of the user's rules.
        if name != DEFAULT_IDENTITY and not (
            _NAME.fullmatch(name) and Identity(self.path, name).runtime.is_dir()
        ):
            raise OperitError(
                Code.IDENTITY_NOT_FOUND,
                f"{self._active_file} names no identity that exists. "
                "Choose one with `operit --identity NAME identity use NAME`, or delete that file.",
            )
        return name


def choose_identity(home: str | os.PathLike[str] | None, name: str | None) -> Identity:
    """What was given, then the environment, then the defaults."""
    folder = home or os.environ.get("OPERIT_HOME")
    return Home(Path(folder) if folder else None).identity(name or os.environ.get("OPERIT_IDENTITY"))
