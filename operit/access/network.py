"""The network as a node sees it, and the real one: WebSockets over TCP."""

import errno
import logging
import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol, cast

import msgspec
import trio
import trio_websocket as websocket

from operit.access.addresses import ALL_INTERFACES, Address
from operit.access.secure import HANDSHAKE_SECONDS, handshake_deadline
from operit.link import local_network
from operit.link.errors import Code, OperitError, ungrouped
from operit.link.messages import Carrier
from operit.link.multiplexer import MAX_PACKET_BYTES

MAX_STRANGERS = 64  # connections that haven't finished their handshake
_RECEIVE_BUFFER_BYTES = 256 << 10
_SMALLEST_READ_BYTES = 4 << 10
_TOO_BIG = 1009  # the WebSocket close code

log = logging.getLogger(__name__)

# Given a carrier, and a function to call once the other end is known, which lifts the limits on strangers.
Greeter = Callable[[Carrier, Callable[[], None]], Awaitable[None]]
_Stream = trio.SocketStream  # what the WebSocket library asks for; any stream does


class Network(Protocol):
    def dial(self, address: Address) -> AbstractAsyncContextManager[Carrier]: ...

    async def listen(
        self, address: Address, greet: Greeter, *, task_status: trio.TaskStatus[Address]
    ) -> None:
        """Reports the address really bound."""


class Strangers:
    """Bounds what unknown callers can cost. The oldest makes way, so idle ones can't lock peers out."""

    def __init__(self) -> None:
        self._waiting: dict[trio.CancelScope, None] = {}

    async def admit(self, serve: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
        scope = trio.move_on_after(HANDSHAKE_SECONDS)

        def recognise() -> None:
            self._waiting.pop(scope, None)
            scope.deadline = math.inf

        if len(self._waiting) >= MAX_STRANGERS:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            oldest.cancel()
        self._waiting[scope] = None
        try:
            with scope, ungrouped():
                await serve(recognise)
        except OperitError as error:
            log.debug("Dropped a connection: %s", error)
        finally:
            self._waiting.pop(scope, None)


class WebSocketCarrier:
    def __init__(self, connection: websocket.WebSocketConnection) -> None:
        self._connection = connection

    async def send(self, message: bytes) -> None:
        try:
            await self._connection.send_message(message)
        except websocket.ConnectionClosed as closed:
            raise _closed(closed) from None

    async def receive(self) -> bytes:
        try:
            message = await self._connection.get_message()
        except websocket.ConnectionClosed as closed:
            raise _closed(closed) from None
        return message.encode() if isinstance(message, str) else bytes(message)


def _closed(closed: websocket.ConnectionClosed) -> OperitError:
    if closed.reason and closed.reason.code == _TOO_BIG:
        return OperitError(Code.PEER_MESSAGE_TOO_LARGE, f"A packet was over {MAX_PACKET_BYTES:,} bytes.")
    return OperitError(Code.LINK_LOST, "The other end closed it.")


class WebSocketNetwork:
    @asynccontextmanager
    async def dial(self, address: Address) -> AsyncIterator[Carrier]:
        async def upgrade(nursery: trio.Nursery, stream: _Stream) -> websocket.WebSocketConnection:
            host = str(Address(address.host, address.port))
            return await websocket.wrap_client_stream(
                nursery,
                stream,
                host,
                address.path or "/",
                max_message_size=MAX_PACKET_BYTES,
                receive_buffer_size=_RECEIVE_BUFFER_BYTES,
            )

        with handshake_deadline():
            stream = await _connect(address)
        async with _carrier(stream, upgrade) as carrier:
            yield carrier

    async def listen(
        self, address: Address, greet: Greeter, *, task_status: trio.TaskStatus[Address]
    ) -> None:
        strangers = Strangers()

        async def accept(stream: trio.SocketStream) -> None:
            async def upgrade(nursery: trio.Nursery, stream: _Stream) -> websocket.WebSocketConnection:
                request = await websocket.wrap_server_stream(
                    nursery,
                    stream,
                    max_message_size=MAX_PACKET_BYTES,
                    receive_buffer_size=_RECEIVE_BUFFER_BYTES,
                )
                return await request.accept()

            async def serve(recognise: Callable[[], None]) -> None:
                async with _carrier(stream, upgrade) as carrier:
                    await greet(carrier, recognise)

            try:
                await strangers.admit(serve)
            except Exception:
                log.exception("A connection failed")

        try:
            listeners = await _open_listeners(address)
        except OSError as error:
            raise _cannot_listen(address, error) from error
        task_status.started(msgspec.structs.replace(address, port=listeners[0].socket.getsockname()[1]))
        await trio.serve_listeners(accept, listeners)


async def _open_listeners(address: Address) -> list[trio.SocketListener]:
    host = None if address.host == ALL_INTERFACES else address.host
    listeners = await trio.open_tcp_listeners(address.port, host=host)
    ports = [listener.socket.getsockname()[1] for listener in listeners]
    if len(set(ports)) == 1:
        return listeners
    # Port 0 has given IPv4 and IPv6 a port each, and only one can be told to others.
    for listener in listeners:
        listener.socket.close()
    return await trio.open_tcp_listeners(ports[0], host=host)


class _Transport:
    """The stream under a WebSocket.

    The library doesn't wake whoever waits for an upgrade when the other end hangs up first.

    Python allocates all that a read may bring, and then shrinks it. A large buffer for each small
    message is slow and fragments the heap, so a read is sized by the one before.
    """

    def __init__(self, stream: trio.abc.Stream, upgraded: trio.Event) -> None:
        self.send_all = stream.send_all
        self.aclose = stream.aclose
        self._stream = stream
        self._upgraded = upgraded
        self._read_bytes = _SMALLEST_READ_BYTES

    async def receive_some(self, max_bytes: int) -> bytes | bytearray:
        try:
            data = await self._stream.receive_some(min(max_bytes, self._read_bytes))
        except trio.BrokenResourceError:
            data = b""
        if not data and not self._upgraded.is_set():
            raise EOFError("it hung up")
        self._read_bytes = max(_SMALLEST_READ_BYTES, 4 * len(data))
        return data


@asynccontextmanager
async def _carrier(
    stream: trio.abc.Stream,
    upgrade: Callable[[trio.Nursery, _Stream], Awaitable[websocket.WebSocketConnection]],
) -> AsyncIterator[Carrier]:
    """Ends by dropping the socket: a closing handshake would wait on a peer that may be asleep."""
    connection: list[websocket.WebSocketConnection] = []
    upgraded = trio.Event()

    async def run_websocket() -> None:
        # The library's reader raises whatever its parsers do about outside bytes, and has no one type for it.
        try:
            with ungrouped():
                async with trio.open_nursery() as readers:
                    connection.append(await upgrade(readers, cast(_Stream, _Transport(stream, upgraded))))
                    upgraded.set()
        except Exception as error:
            reason = f"HTTP {error.status_code}" if isinstance(error, websocket.ConnectionRejected) else error
            raise OperitError(
                Code.NOT_OPERIT,
                f"The other end doesn't speak Operit's protocol ({reason}). Check the address. "
                "A reverse proxy needs wss:// and its path, and must pass WebSocket upgrades to a running node.",
            ) from error

    try:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run_websocket)
                with handshake_deadline():
                    await upgraded.wait()
                yield WebSocketCarrier(connection[0])
                nursery.cancel_scope.cancel()
    finally:
        await trio.aclose_forcefully(stream)


async def _connect(address: Address) -> "trio.SocketStream | trio.SSLStream[trio.SocketStream]":
    try:
        if not address.tls:
            return await trio.open_tcp_stream(address.host, address.port)
        secured = await trio.open_ssl_over_tcp_stream(address.host, address.port, https_compatible=True)
        await secured.do_handshake()
    except (OSError, trio.BrokenResourceError) as error:
        cause: BaseException = error.__cause__ or error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, ssl.SSLError):
            raise OperitError(
                Code.TLS_FAILED, f"TLS to {address} failed: {cause}. Check its certificate."
            ) from error
        reason = getattr(cause, "strerror", None) or str(cause)
        remedy = "Check the address, and that Operit runs there."
        if local_network.may_be_denied(error):
            remedy = local_network.ADVICE
        raise OperitError(
            Code.NODE_UNREACHABLE, f"Could not connect to {address}: {reason.rpartition(': ')[2]}. {remedy}"
        ) from error
    return secured


def _cannot_listen(address: Address, error: OSError) -> OperitError:
    if error.errno == errno.EADDRINUSE:
        return OperitError(
            Code.PORT_IN_USE,
            f"Another program is listening on {address}. Stop it, or choose another with --listen.",
        )
    return OperitError(
        Code.BAD_ADDRESS, f"Could not listen on {address}: {error.strerror}. Choose another with --listen."
    )
