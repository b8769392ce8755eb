"""The floor for the wire: sealed MessagePack on bare trio-websocket, with one process for each hop."""

import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec
import trio
import trio_websocket as websocket
from nacl.secret import Aead

_BOX = Aead(bytes(32))
_BUFFER = {"receive_buffer_size": 256 << 10}


class Bare:
    def __init__(self, connection: websocket.WebSocketConnection) -> None:
        self._connection = connection

    async def send(self, value: dict) -> None:
        await self._connection.send_message(bytes(_BOX.encrypt(msgspec.msgpack.encode(value))))

    async def receive(self) -> dict:
        return msgspec.msgpack.decode(_BOX.decrypt(await self._connection.get_message()))


@asynccontextmanager
async def _dial(port: int) -> AsyncIterator[Bare]:
    async with websocket.open_websocket("127.0.0.1", port, "/", use_ssl=False, **_BUFFER) as connection:
        yield Bare(connection)


@asynccontextmanager
async def bare_line(hops: int) -> AsyncIterator[Bare]:
    """The far end echoes each message that has an "id", and drops the rest."""
    port = 0
    async with AsyncExitStack() as stack:
        for _ in range(hops):
            process = await trio.lowlevel.open_process(
                [sys.executable, "-m", __name__, str(port)], stdout=subprocess.PIPE
            )
            stack.push_async_callback(process.wait)
            stack.callback(process.terminate)
            port = int(await process.stdout.receive_some())
        yield await stack.enter_async_context(_dial(port))


async def _serve(next_port: int) -> None:
    async def handle(request: websocket.WebSocketRequest) -> None:
        near = Bare(await request.accept())
        with suppress(websocket.ConnectionClosed):
            while True:
                message = await near.receive()
                if far:
                    await far.send(message)
                if "id" in message:
                    await near.send(await far.receive() if far else message)

    async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
        far = await stack.enter_async_context(_dial(next_port)) if next_port else None
        server = await nursery.start(
            lambda task_status: websocket.serve_websocket(
                handle, "127.0.0.1", 0, None, task_status=task_status, **_BUFFER
            )
        )
        print(server.port, flush=True)


if __name__ == "__main__":
    trio.run(_serve, int(sys.argv[1]))
