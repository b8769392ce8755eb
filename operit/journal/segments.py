"""A log kept as numbered files, so that its old part can be pruned without rewriting anything."""

from collections.abc import Iterator
from pathlib import Path

from operit.api.journals import Envelope
from operit.journal.lines import LogFile

SEGMENT_BYTES = 2**20


class Segments:
    """The methods block."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name

    def paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._name}-{'[0-9]' * 8}.jsonl"))

    def current(self) -> LogFile:
        """The one to append to."""
        number = 1
        if paths := self.paths():
            if (last := LogFile(paths[-1])).size() < SEGMENT_BYTES:
                return last
            number = int(last.path.stem[-8:]) + 1
        return LogFile(self._folder / f"{self._name}-{number:08}.jsonl")

    def backwards(self) -> Iterator[Envelope]:
        for path in reversed(self.paths()):
            for event, _ in LogFile(path).backwards():
                yield event
