"""Routed calls and file transfer, against the bare stack that they are built on."""

import os
import statistics
import time
from functools import partial
from pathlib import Path

from operit.api.space import Ping
from operit.link.multiplexer import MAX_PACKET_BYTES
from tools.bench import report
from tools.bench.bare import Bare, bare_line
from tools.bench.nodes import Node, line_of, named, until
from tools.bench.rounds import in_turns

ROUNDS, CALLS = 5, 100
FILE_MIB = 256


async def run(folder: Path) -> None:
    async with line_of(*named(folder, "a", "b", "c", "d")) as nodes:
        for hops in (1, 3):
            async with bare_line(hops) as bare:
                ours, floor = await in_turns(
                    3 * ROUNDS, partial(_call_ms, nodes[0], nodes[hops]), partial(_bare_call_ms, bare)
                )
            report.compare(f"routed call, {hops} hop(s)", ours, "ms", "bare echo", floor, 1.5)

    # In both, the side that dialled sends. That is the slower way, since WebSocket masks it.
    async with line_of(*named(folder, "receiver", "sender")) as (receiver, sender):
        ours, floor = await in_turns(ROUNDS, partial(_file_speed, sender, receiver), _bare_speed)
    report.compare("a large file, one hop", ours, "MiB/s", "bare stack", floor, 0.6, at_least=True)


async def _call_ms(origin: Node, target: Node) -> float:
    return statistics.median([(await origin.client.call(Ping(target.id))).rtt_ms for _ in range(CALLS)])


async def _bare_call_ms(bare: Bare) -> float:
    times = []
    for number in range(CALLS):
        began = time.perf_counter()
        await bare.send({"id": number, "method": "echo"})
        await bare.receive()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def _file_speed(sender: Node, receiver: Node) -> float:
    name = os.urandom(4).hex()
    await sender.put_file(name, FILE_MIB << 20)
    began = time.perf_counter()
    await until(lambda: receiver.has_file(name), 0.05)
    return FILE_MIB / (time.perf_counter() - began)


async def _bare_speed() -> float:
    chunk = os.urandom(MAX_PACKET_BYTES)
    async with bare_line(1) as bare:
        began = time.perf_counter()
        for _ in range((FILE_MIB << 20) // len(chunk)):
            await bare.send({"data": chunk})
        await bare.send({"id": 0})
        await bare.receive()
        return FILE_MIB / (time.perf_counter() - began)
