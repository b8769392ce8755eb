"""A TCP relay on loopback that delays what passes through it."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import trio

TIMER_ERROR_SECONDS = 0.0015


@dataclass
class Line:
    address: str = ""
    seconds: float = 0  # each way


@asynccontextmanager
async def delayed(target: str) -> AsyncIterator[Line]:
    line = Line()
    host, _, port = target.rpartition(":")

    async def read(source: trio.SocketStream, queue: trio.MemorySendChannel) -> None:
        async for data in source:
            queue.send_nowait((trio.current_time() + line.seconds, data))

    async def write(queue: trio.MemoryReceiveChannel, sink: trio.SocketStream) -> None:
        async for due, data in queue:
            # Trio's timers are late by up to a millisecond, which would lengthen each leg of a trip.
            await trio.sleep_until(due - TIMER_ERROR_SECONDS)
            time.sleep(max(0, due - trio.current_time()))  # noqa: ASYNC251
            await sink.send_all(data)

    async def relay(near: trio.SocketStream) -> None:
        try:
            async with await trio.open_tcp_stream(host, int(port)) as far, trio.open_nursery() as nursery:
                for source, sink in ((near, far), (far, near)):
                    entrance, way_out = trio.open_memory_channel(math.inf)
                    nursery.start_soon(read, source, entrance)
                    nursery.start_soon(write, way_out, sink)
        except* (OSError, trio.BrokenResourceError):
            pass

    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
        line.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
        yield line
        nursery.cancel_scope.cancel()
