"""What the agent adds between two model requests, on one device and across two hops."""

import importlib.util
import os
import statistics
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import trio

from operit.api.chats import ImportChats, NewChat
from operit.api.settings import AddModel
from operit.api.space import Ping
from operit.api.turns import Send
from tools.bench import report
from tools.bench.far import delayed
from tools.bench.model import Model, Step, timing_model
from tools.bench.nodes import Node, conversation, line_of, named, settle
from tools.bench.rounds import in_turns

LANGGRAPH = importlib.util.find_spec("langgraph")
ROUNDS = 5
STEPS = 40
WARM_UP = 6
LONG_HISTORY = 1000
HOP_ROUND_TRIP_MS = 50
# Two files, since a turn stops when one call keeps giving one result.
READS: list[Step] = [("read_file", {"path": f"{number % 2}.txt"}) for number in range(STEPS)]


async def run(folder: Path) -> None:
    with timing_model() as model:
        async with (
            line_of(*named(folder, "alone")) as alone,
            line_of(*named(folder, "laptop", "relay", "server")) as three,
        ):
            for nodes in (alone, three):
                await add_model(model, *nodes)
                _write_files(nodes[0].identity.workspace)
            for length, target in ((0, 1 / 3), (LONG_HISTORY, 1 / 10)):
                by_itself, syncing, theirs = await in_turns(
                    ROUNDS,
                    partial(step_ms, model, alone, READS, length),
                    partial(step_ms, model, three, READS, length),
                    LANGGRAPH and partial(_langgraph, model, folder, length),
                )
                report.compare(f"tool step, {length} messages", by_itself, "ms", "LangGraph", theirs, target)
                report.compare("  while syncing to two more", syncing, "ms", "LangGraph", theirs, target)
            *handoffs, theirs = await in_turns(
                ROUNDS,
                partial(handoff_ms, model, three, 0),
                partial(handoff_ms, model, three, LONG_HISTORY),
                LANGGRAPH and partial(_langgraph, model, folder, 0),
            )
            for length, ours in zip((0, LONG_HISTORY), handoffs, strict=True):
                work = f"handoff over two hops, {length} messages"
                report.compare(work, ours, "ms", "LangGraph's local step", theirs, 1)
        await _far_handoff(model, folder / "far")


async def _far_handoff(model: Model, folder: Path) -> None:
    """The target is asked, which takes a round trip, and is then told to start, which takes half of one."""
    laptop, relay, server = nodes = named(folder, "laptop", "relay", "server")
    async with AsyncExitStack() as stack:
        for node in nodes:
            await stack.enter_async_context(node.running())
        for gateway, node in ((laptop, relay), (relay, server)):
            line = await stack.enter_async_context(delayed(gateway.address))
            gateway.address, line.seconds = line.address, HOP_ROUND_TRIP_MS / 2000
            await node.join(gateway, laptop)
        await add_model(model, *nodes)
        (ours,) = await in_turns(3, partial(handoff_ms, model, tuple(nodes), 0))
        round_trip = statistics.median([(await laptop.client.call(Ping(server.id))).rtt_ms for _ in range(9)])
    report.bound("handoff over two hops of 50 ms", ours, "ms", 1.5 * 2 * HOP_ROUND_TRIP_MS + 25)
    print(f"{'  a ping over the same line':52} {round_trip:9.2f} ms")


async def add_model(model: Model, *nodes: Node) -> None:
    await nodes[0].client.call(AddModel("m", "openai", model.url, "m", share=True, context_tokens=10**7))
    await settle(*nodes)


async def handoff_ms(model: Model, nodes: tuple[Node, ...], length: int) -> float:
    there_and_back: list[Step] = [("switch_core", {"node_id": node.id}) for node in (nodes[-1], nodes[0])]
    return await step_ms(model, nodes, there_and_back * (STEPS // 2), length)


async def step_ms(model: Model, nodes: tuple[Node, ...], steps: list[Step], length: int) -> float:
    """The median, with a client watching."""
    client = nodes[0].client
    if length:
        chat = (await client.call(ImportChats([conversation(0, length)])))[0].chat_id
    else:
        chat = (await client.call(NewChat())).chat_id
    await settle(*nodes)
    model.load(steps)
    async with client.watch(Send(chat, "go")) as stream:
        events = [event async for event in stream]
    assert [event.ok for event in events if event.event == "tool_result"] == [True] * len(steps), events[-2:]
    return statistics.median(model.gaps_ms()[WARM_UP:])


async def _langgraph(model: Model, folder: Path, length: int) -> float:
    folder = Path(tempfile.mkdtemp(dir=folder))
    _write_files(folder)
    model.load(READS)
    command = [sys.executable, "-m", "tools.bench.langgraph_peer", model.url, str(folder), str(length)]
    await trio.run_process(command, env={**os.environ, "LANGSMITH_TRACING": "false", "HOME": str(folder)})
    gaps = model.gaps_ms()
    assert len(gaps) == STEPS
    return statistics.median(gaps[WARM_UP:])


def _write_files(folder: Path) -> None:
    for number in range(2):
        (folder / f"{number}.txt").write_text(f"file {number}\n")
