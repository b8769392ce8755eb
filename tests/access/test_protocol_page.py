"""A client that follows docs/protocol.md and uses none of Operit's code, against a real node on loopback."""

import base64
import itertools
import json
import re
from contextlib import asynccontextmanager
from hashlib import blake2b
from pathlib import Path

import pytest
from msgspec.msgpack import decode, encode
from nacl import bindings as sodium
from nacl.signing import SigningKey, VerifyKey
from trio_websocket import ConnectionClosed, open_websocket

from operit.link.methods import find_declaration

OPEN, PART, LAST_PART, CREDIT, CLOSE = range(5)


def transcript(*parts):
    return blake2b(encode(parts), digest_size=32, person=b"operit handshake").digest()


def seal(key, counter, body):
    return sodium.crypto_aead_xchacha20poly1305_ietf_encrypt(body, b"", counter.to_bytes(24), key)


def unseal(key, counter, sealed):
    return sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(sealed, b"", counter.to_bytes(24), key)


async def shake_hands(socket, own_key, node_id):
    """Returns the keys to send and to receive with."""

    def key(state, label):
        return blake2b(state + label, key=shared, digest_size=32).digest()

    ephemeral, secret = sodium.crypto_box_keypair()
    await socket.send_message(hello := encode({"purpose": "local", "versions": [1], "ephemeral": ephemeral}))
    welcome = decode(await socket.get_message())
    shared = sodium.crypto_scalarmult(secret, welcome["ephemeral"])

    t0 = transcript(hello, welcome["version"].to_bytes(4), welcome["ephemeral"])
    public, body, signature = decode(unseal(key(t0, b"responder proof"), 0, welcome["proof"]))
    VerifyKey(public).verify(b"operit responder\0" + body, signature)
    assert body == t0 and blake2b(public, digest_size=16, person=b"operit node id").hexdigest() == node_id

    t1 = transcript(t0, welcome["proof"])
    signed = [bytes(own_key.verify_key), t1, own_key.sign(b"operit initiator\0" + t1).signature]
    await socket.send_message(proof := seal(key(t1, b"initiator proof"), 0, encode(signed)))
    t2 = transcript(t1, proof)
    return key(t2, b"initiator"), key(t2, b"responder")


class Client:
    """One request at a time."""

    def __init__(self, socket, sending, receiving):
        self._socket, self._sending, self._receiving = socket, sending, receiving
        self._sent, self._received, self._streams = (
            itertools.count(),
            itertools.count(),
            itertools.count(1, 2),
        )

    async def ask(self, method, **params):
        """All the messages of the answer."""
        stream, messages, parts = next(self._streams), [], b""
        request = encode({"type": "request", "method": method, "params": params})
        await self._send([OPEN, stream, b""], [LAST_PART, stream, request])
        while True:
            packet = unseal(self._receiving, next(self._received), await self._socket.get_message())
            for kind, _, data in (frame for frame in decode(packet) if frame[1] == stream):
                if kind == CLOSE:
                    return messages
                if kind in (PART, LAST_PART):
                    parts += data
                    await self._send([CREDIT, stream, (len(data) + 32).to_bytes(4)])
                if kind == LAST_PART:
                    messages, parts = [*messages, decode(parts)], b""

    async def _send(self, *frames):
        await self._socket.send_message(seal(self._sending, next(self._sent), encode(frames)))


@asynccontextmanager
async def connect(home, seed=None):
    endpoint = json.loads((home / "runtime/identities/default/endpoint.json").read_text())
    own_key = SigningKey(seed or base64.b64decode(endpoint["client_seed"]))
    async with open_websocket("127.0.0.1", endpoint["port"], "/", use_ssl=False) as socket:
        yield Client(socket, *await shake_hands(socket, own_key, endpoint["node_id"]))


async def test_it_calls_watches_and_reads_errors(real_node):
    laptop = await real_node("laptop")
    async with connect(laptop.identity.home) as client:
        (status,) = await client.ask("node.status", from_the_future=True)
        assert (status["type"], status["value"]["name"]) == ("done", "laptop")

        (made,) = await client.ask("chat.new", title="by hand")
        page, end = await client.ask("chat.list")
        assert [chat["chat_id"] for chat in page["value"]] == [made["value"]["chat_id"]]
        assert (page["type"], end["type"]) == ("item", "done")

        assert (await client.ask("no.such"))[0]["code"] == "UNKNOWN_METHOD"
        assert (await client.ask("chat.new", title=7))[0]["code"] == "BAD_REQUEST"


async def test_without_the_secret_it_is_hung_up_on(real_node):
    laptop = await real_node("laptop")
    async with connect(laptop.identity.home, seed=bytes(32)) as client:
        with pytest.raises(ConnectionClosed):
            await client.ask("node.status")


def test_the_methods_on_the_page_are_declared_as_it_says():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+\.\w+)` \| (call|watch|push) \|", page, re.MULTILINE)
    assert rows and rows == [(name, find_declaration(name).kind) for name, _ in rows]
