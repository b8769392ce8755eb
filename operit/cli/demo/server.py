"""A model server that follows a script, and speaks just enough of OpenAI's API for a node."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import h11
import msgspec
import trio

from operit.client.conversations import OpenAIMessage

WORD_SECONDS = 0.02  # so that the text is seen to stream


class Step(msgspec.Struct, frozen=True):
    text: str = ""
    tool: str = ""
    arguments: dict[str, object] = {}


class _Request(msgspec.Struct):
    messages: list[OpenAIMessage]


Script = Callable[[list[OpenAIMessage]], Step]


async def serve_script(script: Script, *, task_status: trio.TaskStatus[str]) -> None:
    """Reports its base URL."""
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1")
    await trio.serve_listeners(partial(_answer, script), listeners)


async def _answer(script: Script, stream: trio.SocketStream) -> None:
    connection = h11.Connection(h11.SERVER)

    async def send(event: h11.Response | h11.Data | h11.EndOfMessage) -> None:
        await stream.send_all(connection.send(event) or b"")

    async def send_delta(delta: dict[str, object], finish: str | None = None) -> None:
        chunk = msgspec.json.encode({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
        await send(h11.Data(b"data: %s\n\n" % chunk))

    with suppress(trio.BrokenResourceError, h11.ProtocolError, msgspec.DecodeError):
        history = msgspec.json.decode(await _body(connection, stream), type=_Request).messages
        step = script(history)
        await send(
            h11.Response(
                status_code=200, headers=[("Content-Type", "text/event-stream"), ("Connection", "close")]
            )
        )
        for index, word in enumerate(step.text.split(" ") if step.text else ()):
            await send_delta({"content": f" {word}" if index else word})
            await trio.sleep(WORD_SECONDS)
        if step.tool:
            function = {"name": step.tool, "arguments": msgspec.json.encode(step.arguments).decode()}
            call = {"index": 0, "id": f"call_{len(history)}", "type": "function", "function": function}
            await send_delta({"tool_calls": [call]})
        await send_delta({}, "tool_calls" if step.tool else "stop")
        await send(h11.Data(b"data: [DONE]\n\n"))
        await send(h11.EndOfMessage())


async def _body(connection: h11.Connection, stream: trio.SocketStream) -> bytes:
    body = bytearray()
    while not isinstance(event := connection.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            connection.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Data):
            body += event.data
    return bytes(body)
