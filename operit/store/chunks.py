"""Reading files off the event loop, in few trips to a thread and with bounded memory."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from operit.api.files import CHUNK_BYTES, Piece
from operit.link.world import World
from operit.store.database import disk_errors

CHUNKS_PER_TRIP = 8  # a trip to a thread costs as much as reading or writing one
FILES_PER_STEP = 256
_STEP_BYTES = 16 << 20  # between checkpoints, so that work on a huge file can be cancelled

# Blocking work that says, after each part, how many bytes that was.
Steps = Generator[int, None, None]


async def read_chunks(
    path: Path, world: World, offset: int = 0, length: int | None = None
) -> AsyncIterator[bytes]:
    end = sys.maxsize if length is None else offset + length

    def read() -> list[bytes]:
        with disk_errors(path), path.open("rb") as file:
            file.seek(min(offset, path.stat().st_size))
            chunks = iter(lambda: file.read(max(0, min(CHUNK_BYTES, end - file.tell()))), b"")
            return list(islice(chunks, CHUNKS_PER_TRIP))

    while True:
        chunks = await world.run_blocking(read)
        for chunk in chunks:
            yield chunk
            offset += len(chunk)
        if len(chunks) < CHUNKS_PER_TRIP:
            return


async def read_pieces(
    paths: Iterable[Path], world: World, *, first_only: bool = False
) -> AsyncGenerator[list[Piece], None]:
    """These bodies one after another, so that many small ones share a trip and a message."""
    batch: list[Piece] = []

    def read() -> Steps:
        for path in paths:
            with disk_errors(path), open(path, "rb") as file:
                is_last = False
                while not is_last:
                    data = file.read(CHUNK_BYTES)
                    is_last = first_only or len(data) < CHUNK_BYTES
                    batch.append(Piece(path.name, data, is_last))
                    yield len(data)

    with closing(read()) as work:
        has_more = True
        while has_more:
            has_more = await world.run_blocking(lambda: _step(work, 4 * CHUNK_BYTES))
            if batch:
                yield batch
            batch = []


async def run_steps(work: Steps, path: Path, world: World) -> None:
    """Run it in as few trips as still let it be cancelled. Errors name `path`."""
    with closing(work), disk_errors(path):
        while await world.run_blocking(lambda: _step(work, _STEP_BYTES)):
            pass


def feed(path: str | Path, update: Callable[[bytes], object]) -> Steps:
    with open(path, "rb", buffering=0) as file:
        while data := file.read(CHUNK_BYTES):
            update(data)
            yield len(data)


def in_slices(names: Iterable[str]) -> Iterator[list[str]]:
    """As many files as one trip to a thread should deal with."""
    rest = iter(names)
    return iter(lambda: list(islice(rest, FILES_PER_STEP)), [])


def _step(work: Steps, allowance: int) -> bool:
    """False once the work has ended."""
    spent = 0
    for parts, size in enumerate(work, 1):
        spent += size
        if spent >= allowance or parts >= FILES_PER_STEP:
            return True
    return False
