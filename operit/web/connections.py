"""Browsers' connections, each served by hypercorn.

Its own accept loop won't do inside a node: a fault in one connection ends them all, nothing bounds their
number, and its writes are shielded, so a phone that fell asleep in mid-stream would keep the node from stopping.
"""

import logging
import socket
import ssl
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

MAX_CONNECTIONS = 100  # the node needs the rest of its file descriptors

log = logging.getLogger(__name__)


class _Config(Config):
    errorlog = log
    include_server_header = False
    websocket_max_message_size = 4 << 20
    websocket_ping_interval = 20  # proxies drop a socket that says nothing
    ssl_handshake_timeout = 10


async def serve_connections(listener: socket.socket, tls: ssl.SSLContext | None, app: Any) -> None:
    wrapped, config, context = ASGIWrapper(app), _Config(), WorkerContext(None)
    open_streams: set[trio.SocketStream] = set()

    async def serve(stream: trio.SocketStream) -> None:
        if len(open_streams) >= MAX_CONNECTIONS:
            return
        open_streams.add(stream)
        wire: Any = trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if tls else stream
        try:
            await TCPServer(wrapped, config, context, {}, wire).run()
        except Exception:
            log.debug("A browser's connection failed", exc_info=True)  # strangers mustn't fill the log
        finally:
            open_streams.remove(stream)

    async with trio.open_nursery() as handlers:
        try:
            listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
            await trio.serve_listeners(serve, listeners, handler_nursery=handlers)
        finally:
            for stream in open_streams:
                stream.socket.close()
