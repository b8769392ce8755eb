"""Listening for browsers, and the link that lets one in."""

import errno
import logging
import mimetypes
import socket
import ssl
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import hypercorn.trio
import trio
from hypercorn.config import Config, Sockets
from starlette.routing import Mount, Router, WebSocketRoute
from starlette.staticfiles import StaticFiles

from operit.access.addresses import ALL_INTERFACES, Address
from operit.access.discovery import own_addresses
from operit.access.home import Identity
from operit.api.web import Exposure, PageLink
from operit.link.errors import OperitError
from operit.web.bridge import serve_browser
from operit.web.guard import Guard, folder_for
from operit.web.settings import Settings, checked_address, folder_of

MAX_MESSAGE_BYTES = 4 << 20
PING_SECONDS = 20  # proxies drop a socket that says nothing

log = logging.getLogger(__name__)

# Windows' registry may call these plain text, which browsers then refuse to run.
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")


class _Config(Config):
    errorlog = log
    include_server_header = False
    alpn_protocols = ["http/1.1"]  # noqa: RUF012
    websocket_max_message_size = MAX_MESSAGE_BYTES
    websocket_ping_interval = PING_SECONDS
    ssl_handshake_timeout = 10

    def __init__(self, listener: socket.socket) -> None:
        super().__init__()
        self._listener = listener

    def create_sockets(self) -> Sockets:
        return Sockets([self._listener], [], []) if self.ssl_enabled else Sockets([], [self._listener], [])


async def serve_page(
    identity: Identity, settings: Settings, *, task_status: trio.TaskStatus[PageLink]
) -> None:
    exposure, folder = settings.exposure, folder_for(settings.token)
    with await trio.to_thread.run_sync(_listen, exposure) as listener:
        address = Address(checked_address(exposure).host, listener.getsockname()[1])
        hosts = [own.host for own in own_addresses(address)] or ["127.0.0.1"]
        machine = socket.gethostname().lower().removesuffix(".local")
        names = {"localhost", *hosts, *filter(str.isascii, [machine, f"{machine}.local"])}
        names.add(urlsplit(exposure.url or "").hostname or "localhost")
        config = _Config(listener)
        fingerprint = await trio.to_thread.run_sync(_secure, config, identity, exposure, sorted(names))
        routes = [
            WebSocketRoute("/link", partial(serve_browser, identity)),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        app: Any = Guard(Router([Mount(folder, routes=routes)], False), settings.token, names, exposure.url)

        scheme = "https" if config.ssl_enabled else "http"
        bases = (
            [exposure.url]
            if exposure.url
            else [f"{scheme}://{Address(host, address.port)}" for host in hosts]
        )
        url, *others = (f"{base.rstrip('/')}{folder}/?token={settings.token}" for base in bases)
        async with trio.open_nursery() as nursery:
            await nursery.start(partial(hypercorn.trio.serve, app, config, mode="asgi"))
            local_only = address.is_loopback and not exposure.url
            task_status.started(PageLink(url, others, str(address), local_only, fingerprint))


def _listen(exposure: Exposure) -> socket.socket:
    address = checked_address(exposure)
    try:
        if address.host == ALL_INTERFACES:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", address.port), family=family, dualstack_ipv6=both)
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        if in_use and exposure.listen is None:  # by another identity, most likely
            return socket.create_server((address.host, 0))
        raise OperitError(
            "PORT_IN_USE" if in_use else "BAD_ADDRESS",
            f"Could not listen on {address}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another with `operit web --listen HOST:PORT`.",
        ) from error


def _secure(config: Config, identity: Identity, exposure: Exposure, hosts: list[str]) -> str | None:
    """Returns a self-signed certificate's fingerprint."""
    fingerprint = None
    if exposure.self_signed:
        from operit.web.certificate import ensure_self_signed

        path = folder_of(identity) / "self-signed.pem"
        fingerprint = ensure_self_signed(path, hosts)
        config.certfile = config.keyfile = str(path)
    elif exposure.certificate:
        config.certfile, config.keyfile = exposure.certificate, exposure.key or exposure.certificate
    config.keyfile_password = ""  # or OpenSSL would ask for one on the node's terminal
    try:
        config.create_ssl_context()
    except OSError as error:
        reason = (
            "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise OperitError(
            "BAD_CERTIFICATE",
            f"Could not use {config.certfile} with {config.keyfile}: {reason}. "
            "Give --cert and --key as PEM files with no password.",
        ) from error
    return fingerprint
