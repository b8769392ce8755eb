"""A million messages, five thousand restarts and a file of 2 GiB. It needs about 8 GB of disk."""

import shutil
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from operit.api.space import Ping
from operit.data.domains import DOMAINS
from operit.data.settings import CONFIG
from operit.link.world import World
from operit.store.layout import DATA
from operit.store.store import open_store
from tools.bench import report
from tools.bench.footprint import seconds_of
from tools.bench.model import timing_model
from tools.bench.nodes import Node, line_of, named, until
from tools.bench.rounds import in_turns
from tools.bench.steps import add_model, handoff_ms
from tools.bench.syncing import LENGTH, catch_up_seconds

RESTARTS = 5000
ROUNDS = 5
MEMORY_LIMIT_MB = 150
PING_LIMIT_MS = 50


class Strain:
    def __init__(self) -> None:
        self.resident_mb = 0.0
        self.pings_ms: list[float] = []

    def show(self, during: str) -> None:
        report.bound(f"  peak resident of either node, {during}", self.resident_mb, "MB", MEMORY_LIMIT_MB)
        report.bound(
            f"  ping, 99th percentile, {during}",
            statistics.quantiles(self.pings_ms, n=100, method="inclusive")[-1],
            "ms",
            PING_LIMIT_MS,
        )
        report.bound(f"  ping, worst of {len(self.pings_ms)}", max(self.pings_ms), "ms", PING_LIMIT_MS)


@asynccontextmanager
async def strain_on(sender: Node, receiver: Node) -> AsyncIterator[Strain]:
    async def sample() -> None:
        while True:
            strain.resident_mb = max(strain.resident_mb, sender.resident_mb(), receiver.resident_mb())
            if await receiver.reaches(sender):
                strain.pings_ms.append((await receiver.client.call(Ping(sender.id))).rtt_ms)
            await trio.sleep(0.1)

    strain = Strain()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sample)
        yield strain
        nursery.cancel_scope.cancel()


async def run(folder: Path) -> None:
    await _large_file(folder / "file")
    seconds = []
    for chats in (1000, 10_000):
        large = old, new = named(folder / str(chats), "laptop", "server")
        async with old.running():
            await old.fill(range(chats), LENGTH)
        async with old.running(), new.running(), strain_on(old, new) as strain:
            seconds.append(await catch_up_seconds(old, new))
        if len(seconds) == 2:
            report.compare(
                "catching up on 1,000,000 messages",
                seconds[1],
                "s",
                "ten times 100,000",
                10 * seconds[0],
                1.25,
            )
        strain.show(f"{chats * LENGTH:,} messages")

    restarted = named(folder / "restarted", "laptop", "server")
    await _restart_often(restarted[0])
    empty = named(folder / "empty", "laptop", "server")
    await _everyday(empty, {"1,000,000 messages": large, f"{RESTARTS:,} restarts": restarted})


async def _large_file(folder: Path) -> None:
    sender, receiver = named(folder, "sender", "receiver")
    async with line_of(sender, receiver), strain_on(sender, receiver) as strain:
        await sender.put_file("huge", 2 << 30)
        await until(lambda: receiver.has_file("huge"), 0.2)
    print("a file of 2 GiB")
    strain.show("2 GiB")
    shutil.rmtree(folder)


async def _restart_often(node: Node) -> None:
    """All that a run leaves behind is the log of its writes, so opening the store stands for the whole node."""
    async with node.running():
        pass
    for number in range(RESTARTS):
        async with open_store(node.identity.runtime / DATA.path, DOMAINS, World()) as store:
            await store.record(CONFIG.assign("user.run", str(number)))


async def _everyday(empty: list[Node], grown: dict[str, list[Node]]) -> None:
    spaces = [empty, *grown.values()]

    async def compare(work: str, measure: Callable[[list[Node]], Awaitable[float]]) -> None:
        floor, *costs = await in_turns(ROUNDS, *(partial(measure, nodes) for nodes in spaces))
        for space, cost in zip(grown, costs, strict=True):
            report.compare(f"{work}, {space}", cost, "ms", "an empty Space", floor, 2)

    await compare("start-up", _start_ms)
    with timing_model() as model:
        async with AsyncExitStack() as stack:
            for nodes in spaces:
                await add_model(model, *await stack.enter_async_context(line_of(*nodes)))
            await compare("chat list", _list_ms)
            await compare("handoff", lambda nodes: handoff_ms(model, tuple(nodes), 0))


async def _start_ms(nodes: list[Node]) -> float:
    began = time.perf_counter()
    async with nodes[0].running():
        return 1000 * (time.perf_counter() - began)


async def _list_ms(nodes: list[Node]) -> float:
    return 1000 * await seconds_of(nodes[0].command("chat", "list"), nodes[0])
