"""Does a long session cost more to open or to read than a short one?"""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from itertools import count, islice
from pathlib import Path
from typing import TypeVar
from unittest import mock

from operit.journal.journals import Journals
from operit.journal.locker import Locker
from operit.journal.sessions import (
    ContinuationEnded,
    ContinuationStarted,
    SessionEvent,
    StepStarted,
    Text,
    ToolFinished,
    ToolStarted,
)
from operit.link.world import World
from tools.bench import report

T = TypeVar("T")

SIZES = (10_000, 1_000_000)
ROUNDS = 200
BATCH_EVENTS = 25
MAX_RATIO = 2.0


def conversation() -> Iterator[SessionEvent]:
    """Turns of three steps, each of 50 to 800 tokens and one tool call."""
    chance = random.Random(1)
    for turn in count():
        yield ContinuationStarted(f"turn{turn}", turn)
        for depth in range(3):
            yield StepStarted(depth)
            yield from (Text("word ") for _ in range(chance.randint(50, 800)))
            yield ToolStarted("call", "run_shell", '{"command": "make"}')
            yield ToolFinished("call", "run_shell", True, "x" * 2000)
        yield ContinuationEnded("completed")


class InlineWorld(World):
    async def run_blocking(self, work: Callable[[], T]) -> T:
        return work()


async def fill(folder: Path, chat_id: str, events: Iterator[SessionEvent]) -> None:
    """The store's own appends and checkpoints, without locks and threads, which only slow the filling."""
    sessions = Journals(folder, InlineWorld()).sessions
    with mock.patch.object(Locker, "hold", lambda *_: nullcontext()):
        for event in events:
            await sessions.append(chat_id, event)


async def milliseconds(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def run(folder: Path) -> None:
    writer = Journals(folder, World()).sessions
    events = {size: conversation() for size in SIZES}
    for size in SIZES:
        await fill(folder, str(size), islice(events[size], size))
        print(f"{size:>9,} events: {writer.log(str(size)).size() / 1e6:.1f} MB")

    chance = random.Random(2)
    times: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for size in SIZES:
            chat = str(size)
            # Opening costs more the further back the last checkpoint is, so that distance must vary.
            for event in islice(events[size], BATCH_EVENTS):
                times["append", size].append(await milliseconds(writer.append(chat, event)))
            reader = Journals(folder, World()).sessions
            offset = chance.randrange(writer.log(chat).size() - 2**16)
            times["open", size].append(await milliseconds(reader.load(chat)))
            times["read 128", size].append(await milliseconds(reader.read_from(chat, offset, 128)))

    for name in ("open", "read 128", "append"):
        short, long = (statistics.median(times[name, size]) for size in SIZES)
        report.compare(f"session of 1,000,000 events: {name}", long, "ms", "10,000 events", short, MAX_RATIO)
