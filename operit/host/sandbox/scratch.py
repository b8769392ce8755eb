"""The folders that commands in the sandbox have to themselves, and the stand-ins for what is hidden.

None of it matters once it is lost, so what hasn't been used for a week is removed. All of it blocks.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from operit.host.sandbox.places import DOWNLOADS
from operit.journal.disk import checked_id
from operit.link.codec import encode

KEPT_SECONDS = 7 * 24 * 3600
STAND_IN_TEXT = b"# Hidden by Operit's sandbox.\n"
_MAX_FILLED_BYTES = 2**16  # The rest of a stand-in is a hole, which takes no room.


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._deleted_chats: set[str] = set()

    def temporary(self, chat_id: str) -> Path:
        """It lasts from one command of a chat to the next."""
        path = self._made(f"tmp-{checked_id(chat_id)}", Path.mkdir)
        # Checked afterwards, since the chat can be deleted while another thread is in here.
        if chat_id in self._deleted_chats:
            _remove(path)
        return path

    def cache(self, workspace: Path, users_cache: Path) -> Path:
        """Never the user's own, whose programs would run what a command left there."""

        def make(draft: Path) -> None:
            (draft / "cache").mkdir(parents=True)
            for name in DOWNLOADS:
                if (users_cache / name).is_dir():
                    (draft / "cache" / name).symlink_to(users_cache / name)

        return self._made(f"cache-{_digest(os.fsencode(workspace))}", make)

    def stand_in(self, size: int = len(STAND_IN_TEXT), *, executable: bool = False) -> Path:
        """Git takes a file of another size or mode for changed, without looking at it."""

        def make(draft: Path) -> None:
            with draft.open("wb") as file:
                file.write(STAND_IN_TEXT.ljust(min(size, _MAX_FILLED_BYTES), b"\n"))
                file.truncate(size)
            draft.chmod(0o700 if executable else 0o600)

        return self._made(f"file-{size}{'x' if executable else ''}", make)

    def folder_of(self, files: Mapping[str, bytes]) -> Path:
        def make(draft: Path) -> None:
            draft.mkdir()
            for name, content in files.items():
                (draft / name).write_bytes(content)

        return self._made(f"folder-{_digest(encode(files))}", make)

    def forget_chat(self, chat_id: str) -> None:
        self._deleted_chats.add(chat_id)
        _remove(self.folder / f"tmp-{checked_id(chat_id)}")

    def prune(self) -> None:
        with suppress(OSError):
            for path in self.folder.iterdir():
                if path.lstat().st_mtime < time.time() - KEPT_SECONDS:  # Files go by the real clock.
                    _remove(path)

    def _made(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self.folder / name
        try:
            os.utime(path)
        except FileNotFoundError:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as drafts:
                make(Path(drafts, name))
                if not path.exists():  # Another command may have been quicker.
                    with suppress(OSError):
                        Path(drafts, name).rename(path)
        return path


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _remove(path: Path) -> None:
    """As far as it can: what is left takes only room, and the next start tries again."""
    with suppress(OSError, RecursionError):
        if path.is_dir():
            _flatten(path)
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _flatten(top: Path) -> None:
    """Tools leave folders that are read-only, or nested deeper than `rmtree` can go."""
    top.chmod(0o700)
    folders = [top]
    for folder in folders:  # It grows as it is walked.
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in [it for it in entries if it.is_dir(follow_symlinks=False)]:
                Path(entry).chmod(0o700)
                folders.append(Path(entry).rename(top / f"{entry.inode()}.gone"))
