"""What someone who isn't paired can cost, and get."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio

from operit.access.addresses import parse_address
from operit.access.handshake import MAX_HANDSHAKE_BYTES
from operit.access.keys import DeviceKey
from operit.access.network import MAX_STRANGERS
from operit.access.pairing import INVITATION_SECONDS, MAX_GUESSES
from operit.access.peers import Introduction
from operit.access.secure import HANDSHAKE_SECONDS, SealedCarrier, initiate, respond
from operit.api.pairing import Connect, Invite, ListPairings
from operit.link.codec import decode, encode
from operit.link.errors import OperitError
from operit.link.messages import Failed
from tests.sim.network import SimNetwork
from tests.sim.world import SimWorld
from tests.support.rogue import failure
from tests.support.spaces import audited, linked

KEY = DeviceKey(bytes(32))


def dial(sim, device):
    return SimNetwork(sim.internet, "stranger", SimWorld(0)).dial(parse_address(device.address))


@asynccontextmanager
async def after_handshake(sim, device, purpose):
    async with dial(sim, device) as carrier:
        yield SealedCarrier(carrier, await initiate(carrier, KEY, purpose, None, SimWorld(0)))


def other_than(code):
    return f"{(int(code[0]) + 1) % 10}{code[1:]}"


@pytest.mark.parametrize("purpose", [None, "link", "pair"])
async def test_one_that_falls_silent_is_dropped_at_the_deadline(sim, purpose):
    laptop = await sim.device("laptop")
    began = trio.current_time()
    async with after_handshake(sim, laptop, purpose) if purpose else dial(sim, laptop) as carrier:
        assert await failure(carrier.receive()) == "LINK_LOST"
    assert trio.current_time() - began == pytest.approx(HANDSHAKE_SECONDS, abs=0.01)


@pytest.mark.parametrize(("padding", "answered"), [(0, True), (MAX_HANDSHAKE_BYTES, False)])
async def test_a_hello_over_the_limit_is_not_answered(sim, padding, answered):
    hello = {"purpose": "link", "versions": [1], "ephemeral": bytes([9]) * 32, "more": bytes(padding)}
    async with dial(sim, await sim.device("laptop")) as carrier:
        await carrier.send(encode(hello))
        if answered:
            assert decode(await carrier.receive(), dict)["version"] == 1
        else:
            assert await failure(carrier.receive()) == "LINK_LOST"


async def test_a_crowd_is_capped_and_neither_drops_a_link_nor_keeps_one_out(sim, inside):
    laptop, desk, phone = await sim.device("laptop"), await sim.device("desk"), await sim.device("phone")
    await sim.pair(laptop, desk)
    link = inside(laptop).peers.links.to(desk.id)
    async with AsyncExitStack() as crowd:
        for _ in range(3 * MAX_STRANGERS):
            await crowd.enter_async_context(dial(sim, laptop))
        await trio.sleep(0.1)
        assert len(sim.internet.cable("stranger", "laptop").pipes) == 2 * MAX_STRANGERS
        await sim.pair(laptop, phone)
    assert await linked(laptop) == {"desk", "phone"} and inside(laptop).peers.links.to(desk.id) is link


async def test_a_key_that_is_not_paired_gets_no_link_and_no_name(sim):
    async with after_handshake(sim, await sim.device("laptop"), "link") as sealed:
        await sealed.send(encode(Introduction("00", "stranger")))
        assert decode(await sealed.receive(), Failed) == Failed("NOT_PAIRED", "")
    async with after_handshake(sim, sim.devices[0], "local") as sealed:
        assert await failure(sealed.receive()) == "LINK_LOST"


@pytest.mark.parametrize("wrong", [MAX_GUESSES - 1, MAX_GUESSES])
async def test_a_code_takes_five_guesses_and_each_miss_is_audited(sim, wrong):
    laptop, desk = await sim.device("laptop"), await sim.device("desk")
    code = (await laptop(Invite())).code
    for _ in range(wrong):
        assert await desk.refuses(Connect(other_than(code), laptop.address)) == "PAIRING_FAILED"
    if wrong < MAX_GUESSES:
        assert (await desk(Connect(code, laptop.address))).name == "laptop"
    else:
        assert await desk.refuses(Connect(code, laptop.address)) == "PAIRING_FAILED"
    assert len(await laptop(ListPairings())) == (wrong < MAX_GUESSES)
    assert await audited(laptop, "pairing_failed", "node_id") == [desk.id] * wrong


async def test_guesses_made_at_once_count_too(sim):
    laptop, desk = await sim.device("laptop"), await sim.device("desk")
    code, reasons = (await laptop(Invite())).code, []

    async def guess():
        with pytest.raises(OperitError) as refusal:
            await desk(Connect(other_than(code), laptop.address))
        reasons.append(refusal.value.message)

    async with trio.open_nursery() as nursery:
        for _ in range(2 * MAX_GUESSES):
            nursery.start_soon(guess)
    assert sum("the code is wrong" in reason for reason in reasons) == MAX_GUESSES
    assert len(await audited(laptop, "pairing_failed")) == MAX_GUESSES


async def test_a_code_works_once_and_for_five_minutes_by_either_clock(sim):
    laptop, desk, phone = await sim.device("laptop"), await sim.device("desk"), await sim.device("phone")
    spent = (await laptop(Invite())).code
    await desk(Connect(spent.replace("-", ""), laptop.address))
    assert await phone.refuses(Connect(spent, laptop.address)) == "PAIRING_FAILED"

    slept_on = (await laptop(Invite())).code
    laptop.world.skew += INVITATION_SECONDS
    assert await phone.refuses(Connect(slept_on, laptop.address)) == "PAIRING_FAILED"

    set_back = (await laptop(Invite())).code
    await trio.sleep(INVITATION_SECONDS)
    laptop.world.skew -= INVITATION_SECONDS
    assert await phone.refuses(Connect(set_back, laptop.address)) == "PAIRING_FAILED"


async def test_one_in_the_middle_cannot_pair_by_passing_the_exchange_on(sim):
    laptop, desk = await sim.device("laptop"), await sim.device("desk")

    async def pass_on(carrier, _):
        guest = SealedCarrier(carrier, (await respond(carrier, KEY, SimWorld(1)))[1])
        async with after_handshake(sim, laptop, "pair") as inviter:
            while True:
                await inviter.send(await guest.receive())
                await guest.send(await inviter.receive())

    middle = SimNetwork(sim.internet, "middle", SimWorld(2))
    await sim.nursery.start(middle.listen, parse_address("middle"), pass_on)
    assert await desk.refuses(Connect((await laptop(Invite())).code, "middle")) == "PAIRING_FAILED"
    assert await audited(laptop, "pairing_failed", "node_id") == [KEY.node_id]
    assert await laptop(ListPairings()) == await desk(ListPairings()) == []
