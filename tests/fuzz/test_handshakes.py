"""The handshake and the seals, given any bytes."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from operit.access.handshake import Cipher, Initiator, Responder, Welcome
from operit.access.keys import DeviceKey
from operit.link.codec import decode
from operit.link.errors import OperitError
from tests.support.mutations import fuzz, spliced, spoiled

GUEST, HOST = DeviceKey(b"g" * 32), DeviceKey(b"h" * 32)


def shake_hands(hello=lambda good: good, welcome=lambda good: good, proof=lambda good: good):
    initiator = Initiator(GUEST, "link", b"i" * 32)
    responder = Responder(HOST, hello(initiator.hello), b"r" * 32)
    agreement, signed = initiator.finish(welcome(responder.welcome))
    return agreement.peer_id, responder.finish(proof(signed)).peer_id


def test_left_alone_it_succeeds():
    assert shake_hands() == (HOST.node_id, GUEST.node_id)


@pytest.mark.parametrize("message", ["hello", "welcome", "proof"])
@fuzz
@given(st.data())
def test_any_change_to_a_message_fails_it_cleanly(message, data):
    def change(good):
        bad = data.draw((spliced if message == "proof" else spoiled)(good) | st.binary(max_size=2000))
        assume(bad != good)
        if message == "welcome":  # its fields are signed, not its bytes, so that it can gain others
            assume(decode(bad, Welcome) != decode(good, Welcome))
        return bad

    with pytest.raises(OperitError):
        shake_hands(**{message: change})


@fuzz
@given(st.binary(max_size=40), st.data())
def test_a_seal_opens_only_as_it_was_made(body, data):
    cipher = Cipher(b"k" * 32)
    sealed = cipher.seal(1, 2, body, b"header")
    assert cipher.open(1, 2, sealed, b"header") == body
    assume((changed := data.draw(spliced(sealed))) != sealed)
    with pytest.raises(OperitError, match="changed"):
        cipher.open(1, 2, changed, b"header")
