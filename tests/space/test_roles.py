"""What each role may do, and what follows when one changes."""

import pytest
import trio

from operit.api import space as api
from operit.api.chats import ListChats, MoveChat, NewChat
from operit.api.space import (
    AssignRole,
    DefineRole,
    ListRoles,
    Ping,
    ReadControlLog,
    RenameSpace,
    SetConnected,
)
from operit.client.connection import gather
from operit.link.multiplexer import WINDOW_BYTES
from operit.store.layout import BLOBS, DATA
from operit.sync.methods import Deliver, Delivery, GetClock, ReadBlob
from tests.sim.model import say, switch, work
from tests.stories.test_files import files_of, put
from tests.support.rogue import failure
from tests.support.spaces import MOMENT, alone, audited, roles, together


async def test_only_an_admin_manages_and_a_refusal_logs_nothing(sim):
    laptop, phone = await sim.line("laptop", "phone")
    log = await laptop(ReadControlLog())
    for device, request, code in [
        (phone, AssignRole("phone", "admin"), "FORBIDDEN"),
        (phone, api.RemoveMember("laptop"), "FORBIDDEN"),
        (phone, SetConnected("laptop", False), "FORBIDDEN"),
        (phone, DefineRole("boss", ["*"]), "FORBIDDEN"),
        (phone, RenameSpace("mine"), "FORBIDDEN"),
        (laptop, AssignRole("phone", "wizard"), "UNKNOWN_ROLE"),
        (laptop, AssignRole("nobody", "user"), "UNKNOWN_NODE"),
        (laptop, DefineRole("user", ["*"]), "BAD_REQUEST"),
        (laptop, DefineRole("Two Words", ["*"]), "BAD_REQUEST"),
        (laptop, DefineRole("pilot", ["fly"]), "UNKNOWN_CAPABILITY"),
        (laptop, RenameSpace(" "), "BAD_REQUEST"),
        (laptop, RenameSpace("a\x1b[2J"), "BAD_REQUEST"),
        (laptop, SetConnected("laptop", False), "BAD_REQUEST"),
    ]:
        assert await device.refuses(request) == code, request
    await trio.sleep(1)
    assert await laptop(ReadControlLog()) == await phone(ReadControlLog()) == log


async def test_names_and_roles_reach_everyone_and_outlast_a_restart(sim):
    laptop, vps, phone = await sim.line("laptop", "vps", "phone", roles={"vps": "courier", "phone": "edge"})
    await laptop(RenameSpace(" 家 "))
    await laptop(DefineRole("keeper", ["space.manage"]))
    await laptop(AssignRole("phone", "keeper"))
    await trio.sleep(1)
    await phone.restart()
    assert (await phone.status()).space.name == "家"
    assert api.Role("keeper", ["space.manage"], built_in=False) in await phone(ListRoles())
    await phone(AssignRole("vps", "relay"))
    await together(laptop, vps, phone, vps="relay", phone="keeper")


async def test_redefining_a_role_changes_what_its_holders_may_do(sim):
    laptop, _, phone = await sim.line("laptop", "nas", "phone")
    await laptop(DefineRole("archive", ["storage.provide"]))
    await laptop(AssignRole("nas", "archive"))
    await trio.sleep(1)
    assert await laptop.refuses(Ping("phone")) == "NODE_UNREACHABLE"
    assert await laptop.refuses(MoveChat(await laptop.new_chat(), "nas")) == "FORBIDDEN"
    await laptop(DefineRole("archive", ["storage.provide", "network.relay"]))
    await trio.sleep(1)
    assert (await laptop(Ping(phone.name))).hops == 2


async def test_a_disconnected_member_gets_control_but_no_data_until_it_is_reconnected(sim):
    laptop, desk, phone = await sim.line("laptop", "desk", "phone")
    await laptop(SetConnected("desk", False))
    await laptop.new_chat("meanwhile")
    await laptop(RenameSpace("renamed"))
    await trio.sleep(MOMENT)
    assert (await phone.status()).space.name == "renamed" and not desk.holds("meanwhile")
    assert await laptop.refuses(Ping("desk")) == await laptop.refuses(Ping("phone")) == "NODE_UNREACHABLE"
    assert (await desk.status()).disconnected and not (await phone.status()).disconnected
    await laptop(SetConnected("desk", True))
    await trio.sleep(0.5)  # less than the backoff after a refused probe
    assert await phone.titles() == {"meanwhile"} and await audited(desk, "request_refused") == []
    await together(laptop, desk, phone)


async def test_two_that_only_a_courier_connects_sync_at_once_and_it_keeps_and_gets_nothing(sim, inside):
    laptop, vps, home = await sim.line("laptop", "vps", "home", roles={"vps": "courier"})
    await laptop.turn(await laptop.new_chat("the diary"), switch("home"), work("the secret"), say("ok"))
    await home.new_chat("the answer")
    await trio.sleep(0.1)
    assert await laptop.titles() == await home.titles() == {"the diary", "the answer"}
    assert not any(map(vps.holds, ("the diary", "the secret", "the answer", "secret-key")))
    assert await vps.digest() is None and await vps.refuses(NewChat("x")) == "NO_STORAGE"
    assert await failure(gather(inside(vps).to(laptop), ListChats())) == "FORBIDDEN"
    assert await failure(inside(vps).to(laptop).call(GetClock())) == "FORBIDDEN"


@pytest.mark.parametrize("how", ["edge", "--no-storage"])
async def test_a_node_without_storage_chats_through_one_with_and_keeps_nothing(sim, how):
    (laptop,) = await sim.line("laptop")
    phone = await sim.device("phone", storage=how == "edge")
    await sim.join(phone, laptop, role="edge" if how == "edge" else "user")

    chat = await phone.new_chat("the diary")
    turn = await phone.turn(chat, work("the secret"), switch("phone"), say("ok"))

    assert turn.outputs() == ["the secret on laptop"] and not turn.of("handoff")
    assert await phone.titles() == {"the diary"} and await laptop.bound(chat) == laptop.id
    assert [run.job.origin_node_id for run in sim.tool_runs] == [phone.id]  # whom the host's audit names
    assert not (await laptop.members())["phone"].storage
    assert not phone.holds("the diary") and not phone.holds("the secret")
    if how == "--no-storage":
        assert not any((phone.identity.runtime / place.path).exists() for place in (DATA, BLOBS))
    await laptop.stop()
    await trio.sleep(1)
    assert await phone.refuses(NewChat("x")) == "NODE_UNREACHABLE"


async def test_an_edge_carries_control_but_no_route(sim):
    laptop, _, desk = await sim.line("laptop", "phone", "desk")
    await laptop(AssignRole("phone", "edge"))
    await laptop.new_chat("stays")
    await trio.sleep(MOMENT)
    assert (await roles(desk))["phone"] == "edge"
    assert not await laptop.reaches(desk) and not desk.holds("stays")


async def test_storage_granted_late_brings_all_older_data(sim):
    (laptop,) = await sim.line("laptop")
    await laptop.new_chat("before it joined")
    await put(laptop, "files/plan", b"the plan")
    await sim.join(vps := await sim.device("vps"), laptop, role="courier")
    await laptop.new_chat("while a courier")
    await trio.sleep(MOMENT)
    await laptop(AssignRole("vps", "relay"))
    await sim.settle(laptop, vps)
    assert await vps.titles() == {"before it joined", "while a courier"}
    assert await files_of(vps) == {"files/plan": b"the plan"}


async def test_restarting_with_storage_brings_older_data_too(sim):
    (laptop,) = await sim.line("laptop")
    await sim.join(phone := await sim.device("phone", storage=False), laptop)
    await laptop.new_chat("older")
    phone.storage = True
    await phone.restart()
    await sim.settle(laptop, phone)
    assert await phone.titles() == {"older"} and (await laptop.members())["phone"].storage


async def test_storage_revoked_stops_a_transfer_under_way_and_deletes_nothing(sim):
    laptop, nas = await sim.line("laptop", "nas")
    await laptop.new_chat("already there")
    (cable := sim.cable(laptop, nas)).bytes_per_second = 500_000
    await put(laptop, "files/big", bytes(6_000_000) + b"the tail")
    await trio.sleep(2)

    await laptop(AssignRole("nas", "courier"))
    carried = cable.carried["laptop"]
    await laptop.new_chat("too late")
    await trio.sleep(MOMENT)

    assert cable.carried["laptop"] - carried < 1.1 * WINDOW_BYTES  # what its window already held
    assert nas.holds("already there") and not nas.holds("too late") and not nas.holds("the tail")


async def test_sender_and_receiver_each_check_storage_whatever_the_other_believes(sim, inside):
    laptop, nas = await sim.line("laptop", "nas")
    (file,) = await put(laptop, "files/plan", b"the plan")
    await laptop(AssignRole("nas", "courier"))
    await trio.sleep(1)
    assert await failure(gather(inside(nas).to(laptop), ReadBlob(file.digest, 0))) == "FORBIDDEN"
    assert await failure(inside(nas).to(laptop).call(Deliver(Delivery([])))) == "FORBIDDEN"
    assert await failure(inside(laptop).to(nas).call(Deliver(Delivery([])))) == "NO_STORAGE"


async def test_a_removed_admin_that_is_let_back_in_is_heard_on_having_demoted_its_remover(sim):
    laptop, desk, nas = await sim.line("laptop", "desk", "nas", roles={"desk": "admin"})
    (cable := sim.cable(laptop, desk)).cut()
    await laptop(AssignRole("desk", "relay"))
    await desk(api.RemoveMember("laptop"))
    cable.mend()
    await sim.eventually(lambda: alone(laptop))
    assert await roles(nas) == {"desk": "admin", "nas": "user"}

    await laptop(api.Join("desk"))
    await desk(api.Approve(laptop.id))
    await trio.sleep(MOMENT)

    # The demotion voids the request and its approval on both sides, so it takes a new one.
    assert await roles(desk) == {"desk": "relay", "nas": "admin"}
    await laptop(api.CancelJoin())
    await laptop(api.Join("desk"))
    await trio.sleep(MOMENT)
    await nas(api.Approve(laptop.id))
    await together(laptop, desk, nas, laptop="user")
