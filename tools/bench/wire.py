"""Routed calls and file transfer, against the bare stack that they are built on."""

import os
import statistics
import time
from pathlib import Path

from operit.api.space import Ping
from operit.link.multiplexer import MAX_PACKET_BYTES
from tools.bench import report
from tools.bench.bare import bare_line
from tools.bench.nodes import line_of, named, until

ROUNDS, CALLS = 5, 100
FILE_MIB = 256


async def run(folder: Path) -> None:
    async with line_of(*named(folder, "a", "b", "c", "d")) as nodes:
        for hops in (1, 3):
            ours, floor = [], []
            async with bare_line(hops) as bare:
                for _ in range(ROUNDS):  # in turns, so that both meet the same noise
                    ours += [(await nodes[0].client.call(Ping(nodes[hops].id))).rtt_ms for _ in range(CALLS)]
                    for number in range(CALLS):
                        began = time.perf_counter()
                        await bare.send({"id": number, "method": "echo"})
                        await bare.receive()
                        floor.append(1000 * (time.perf_counter() - began))
            medians = statistics.median(ours), statistics.median(floor)
            report.compare(f"routed call, {hops} hop(s)", medians[0], "ms", "bare echo", medians[1], 1.5)

    # In both, the side that dialled sends. That is the slower way, since WebSocket masks it.
    async with line_of(*named(folder, "receiver", "sender")) as (receiver, sender):
        await sender.put_file("large", FILE_MIB << 20)
        began = time.perf_counter()
        await until(lambda: receiver.has_file("large"), 0.05)
        speed = FILE_MIB / (time.perf_counter() - began)
    report.compare(
        "a large file, one hop", speed, "MiB/s", "bare stack", await _bare_speed(), 0.6, at_least=True
    )


async def _bare_speed() -> float:
    chunk = os.urandom(MAX_PACKET_BYTES)
    async with bare_line(1) as bare:
        began = time.perf_counter()
        for _ in range((FILE_MIB << 20) // len(chunk)):
            await bare.send({"data": chunk})
        await bare.send({"id": 0})
        await bare.receive()
        return FILE_MIB / (time.perf_counter() - began)
