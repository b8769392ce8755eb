"""Real WebSockets, on loopback."""

import logging
import random
import socket
from contextlib import suppress

import pytest
import trio

from operit.access.addresses import Address, parse_address
from operit.access.network import WebSocketNetwork
from operit.api.pairing import Connect, Intent, Invite, ListPairings
from operit.link.errors import OperitError
from operit.link.multiplexer import MAX_PACKET_BYTES
from tests.support.rogue import failure

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
NOISE = random.Random(0).randbytes(100_000)
UNMASKED = bytes(4)
GARBAGE = {
    "noise": [NOISE],
    "a browser": [b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"],
    "a post": [b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\nx"],
    "TLS": [b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + NOISE[:500]],
    "an endless header": [b"GET / HTTP/1.1\r\nX: " + b"x" * 1_000_000],
    "a host that is no name": [UPGRADE.replace(b"Host: x", b"Host: \xff\xfe")],
    "noise for frames": [UPGRADE, NOISE],
    "text that is not UTF-8": [UPGRADE, b"\x81\x82" + UNMASKED + b"\xff\xfe"],
    "text for a hello": [UPGRADE, b"\x81\x82" + UNMASKED + b"hi"],
    "an endless frame": [UPGRADE, b"\x82\xff" + (1 << 40).to_bytes(8) + UNMASKED + bytes(1_000_000)],
}


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


async def join(host, guest, address=None):
    code = (await host(Invite(Intent(admit_as="user")))).code
    return await guest(Connect(code, str(address or host.address), Intent(join=True)))


async def send_until_hung_up_on(address, pieces):
    async with await trio.open_tcp_stream(address.host, address.port) as stream:
        with suppress(trio.BrokenResourceError):
            for piece in pieces:
                await stream.send_all(piece)
                await stream.receive_some()
            async for _ in stream:
                pass


async def test_garbage_is_hung_up_on_and_the_node_lives_on(real_node, caplog, monkeypatch):
    # With no deadline, only the garbage itself can be why a connection ends.
    monkeypatch.setattr("operit.access.network.HANDSHAKE_SECONDS", 3600)
    laptop, desk = await real_node("laptop"), await real_node("desk")
    for name, pieces in GARBAGE.items():
        with trio.move_on_after(9) as waiting:
            await send_until_hung_up_on(laptop.address, pieces)
        assert not waiting.cancelled_caught, name
    assert (await join(laptop, desk)).name == "laptop"
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_a_packet_over_the_limit_is_too_large_for_both_ends_and_no_failure_to_authenticate(nursery):
    codes, heard = [], trio.Event()

    async def greet(carrier, _):
        await carrier.send(await carrier.receive())
        codes.append(await failure(carrier.receive()))
        heard.set()
        await trio.sleep_forever()

    address = await nursery.start(WebSocketNetwork().listen, Address("127.0.0.1", 0), greet)
    async with WebSocketNetwork().dial(address) as carrier:
        await carrier.send(bytes(MAX_PACKET_BYTES))
        assert len(await carrier.receive()) == MAX_PACKET_BYTES
        await carrier.send(bytes(MAX_PACKET_BYTES + 1))
        codes.append(await failure(carrier.receive()))
        await heard.wait()
    assert codes == ["PEER_MESSAGE_TOO_LARGE"] * 2


@pytest.mark.parametrize(
    ("scheme", "reply", "code"),
    [
        ("ws", b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n", "NOT_OPERIT"),
        ("ws", b"SSH-2.0-OpenSSH\r\n\r\n", "NOT_OPERIT"),
        ("ws", b"", "NOT_OPERIT"),
        ("wss", b"HTTP/1.1 400 Bad Request\r\n\r\n", "TLS_FAILED"),
    ],
)
async def test_dialling_another_kind_of_server_says_so(nursery, scheme, reply, code):
    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(reply)

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, answer, [listener])
    address = parse_address(f"{scheme}://127.0.0.1:{listener.socket.getsockname()[1]}/operit")
    assert await failure(WebSocketNetwork().dial(address).__aenter__()) == code


async def test_a_port_in_use_is_named(real_node):
    laptop = await real_node("laptop")
    assert await failure(real_node("desk", str(laptop.address))) == "PORT_IN_USE"


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
async def test_two_nodes_link_over_ipv6(real_node):
    laptop, desk = await real_node("laptop", "[::1]:0"), await real_node("desk")
    await join(laptop, desk)
    (pairing,) = await desk(ListPairings())
    assert pairing.connected and pairing.address == f"[::1]:{laptop.address.port}"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("box", "box:7457"),
        (" Box.Tailnet.ts.net:9000 ", "box.tailnet.ts.net:9000"),
        ("fd00::2", "[fd00::2]:7457"),
        ("[fd00::2]:9000", "[fd00::2]:9000"),
        ("ws://box/", "box:80"),
        ("wss://[fd00::2]/a b", "wss://[fd00::2]:443/a%20b"),
        ("bücher.example", "xn--bcher-kva.example:7457"),
    ],
)
def test_an_address_is_stored_in_a_form_that_reads_back(typed, meant):
    assert str(parse_address(typed)) == str(parse_address(meant)) == meant


@pytest.mark.parametrize("typed", ["", "box:99999", "box:x", "https://box", "me@box", "a b", "[::1", "a..b"])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(OperitError, match="is not an address"):
        parse_address(typed)
