"""Finding devices on the local network by mDNS. What it finds is only a hint: the handshake decides."""

import ipaddress
import logging
import socket
import time
from collections.abc import Callable
from hashlib import blake2b
from typing import TYPE_CHECKING

import trio

from operit.access.addresses import Address
from operit.link.signal import Signal

if TYPE_CHECKING:
    from zeroconf import Zeroconf

_NODE_SERVICE = "_operit._tcp.local."
_INVITE_SERVICE = "_operit-invite._tcp.local."
_SEARCH_SECONDS = 2
_RECHECK_SECONDS = 5  # for changed addresses and expired invitations
_MAX_FOUND = 8

log = logging.getLogger(__name__)


def own_addresses(listen: Address) -> list[Address]:
    """Where others might reach a node that listens on `listen`, IPv4 first."""
    if not listen.is_wildcard:
        return [listen]
    import psutil

    families = {"0.0.0.0": [socket.AF_INET], "::": [socket.AF_INET6]}.get(
        listen.host, [socket.AF_INET, socket.AF_INET6]
    )
    found = [
        ipaddress.ip_address(entry.address)
        for family in families
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == family
    ]
    return [Address(str(ip), listen.port) for ip in found if not (ip.is_loopback or ip.is_link_local)]


class Discovery:
    """Holds a socket only while advertising or searching."""

    def __init__(self, node_id: str, listen: Address) -> None:
        self._label = _label(node_id)
        self._listen = listen

    async def find_node(self, node_id: str) -> list[Address]:
        return await _search(lambda _: [f"{_label(node_id)}.{_NODE_SERVICE}"])

    async def find_inviters(self) -> list[Address]:
        def browse(zeroconf: "Zeroconf") -> list[str]:
            from zeroconf import ServiceBrowser

            names: dict[str, None] = {}
            browser = ServiceBrowser(zeroconf, _INVITE_SERVICE, [lambda name, **_: names.setdefault(name)])
            time.sleep(_SEARCH_SECONDS)
            browser.cancel()
            return [name for name in names if not name.startswith(self._label)]

        return await _search(browse)

    async def advertise(
        self, inviting: Callable[[], bool], missed: Callable[[], bool], changed: Signal
    ) -> None:
        """Answer for this node while it is `inviting`, or while a paired node may be looking for it."""

        def wanted() -> tuple[list[str], list[Address]]:
            reasons = {_INVITE_SERVICE: inviting(), _NODE_SERVICE: missed()}
            services = [service for service, needed in reasons.items() if needed]
            return services, own_addresses(self._listen) if services else []

        while True:
            await changed.until(lambda: inviting() or missed())
            if not inviting():
                await trio.sleep(1)  # most missed links are back by then
            advertised = wanted()
            zeroconf = await trio.to_thread.run_sync(self._register, *advertised)
            try:
                while wanted() == advertised:
                    with trio.move_on_after(_RECHECK_SECONDS):
                        await changed.next().wait()
                    if zeroconf is None:
                        break
            finally:
                if zeroconf:
                    with trio.move_on_after(3, shield=True):
                        await trio.to_thread.run_sync(zeroconf.close, abandon_on_cancel=True)

    def _register(self, services: list[str], addresses: list[Address]) -> "Zeroconf | None":
        if not services or not addresses or (zeroconf := _open()) is None:
            return None
        from zeroconf import Error, ServiceInfo

        try:
            for service in services:
                info = ServiceInfo(
                    service,
                    f"{self._label}.{service}",
                    port=self._listen.port,
                    server=f"operit-{self._label}.local.",
                    parsed_addresses=[
                        str(socket.getaddrinfo(each.host, None)[0][4][0]) for each in addresses
                    ],
                )
                # The name comes from a key, so there is no need to probe for a clash.
                zeroconf.register_service(info, cooperating_responders=True)
        except (OSError, Error) as error:
            log.debug("Could not advertise by mDNS: %s", error)
        return zeroconf


def _label(node_id: str) -> str:
    return blake2b(node_id.encode(), digest_size=8, person=b"operit mdns").hexdigest()


def _open() -> "Zeroconf | None":
    from zeroconf import Zeroconf  # slow to import, and a node with all its links up never needs it

    try:
        return Zeroconf()
    except (OSError, RuntimeError) as error:
        log.debug("mDNS is unavailable: %s", error)
        return None


async def _search(list_names: "Callable[[Zeroconf], list[str]]") -> list[Address]:
    def search() -> list[Address]:
        if (zeroconf := _open()) is None:
            return []
        from zeroconf import Error

        found: list[Address] = []
        try:
            for name in list_names(zeroconf)[:_MAX_FOUND]:
                info = zeroconf.get_service_info(name.partition(".")[2], name, _SEARCH_SECONDS * 1000)
                if info and info.port:
                    found += [Address(host, info.port) for host in info.parsed_addresses()]
        except (OSError, Error) as error:
            log.debug("An mDNS search failed: %s", error)
        finally:
            zeroconf.close()
        return [address for address in found if not address.is_loopback][:_MAX_FOUND]

    return await trio.to_thread.run_sync(search, abandon_on_cancel=True)
