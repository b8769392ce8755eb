"""Approval beforehand: pairing with `--admit` and `--join`."""

import trio

from operit.api.pairing import Connect, Intent, Invite
from operit.api.space import (
    Approve,
    CancelJoin,
    Join,
    Leave,
    ListRequests,
    RemoveMember,
)
from tests.support.spaces import audited, roles, together


async def promised(sim, admin, guest):
    await guest(Connect((await admin(Invite(Intent(admit_as="user")))).code, admin.address))


async def test_two_commands_add_a_device_and_a_vps_can_invite_and_still_be_the_one_that_joins(sim):
    laptop, phone, vps = [await sim.device(name) for name in ("laptop", "phone", "vps")]
    await laptop.new_chat("the diary")
    code = (await laptop(Invite(Intent(admit_as="user")))).code
    assert (await phone(Connect(code, laptop.address, Intent(join=True)))).same_space
    code = (await vps(Invite(Intent(join=True)))).code
    assert (await laptop(Connect(code, vps.address, Intent(admit_as="courier")))).admins == ["laptop"]

    await together(laptop, phone, vps, laptop="admin", phone="user", vps="courier")
    assert await phone.titles() == {"the diary"} and not vps.holds("the diary")
    assert await phone.refuses(Invite(Intent(admit_as="user"))) == "FORBIDDEN"
    assert await audited(laptop, "membership_changed", "result") == ["user", "courier"]


async def test_a_node_with_a_request_out_approves_none_and_keeps_no_promise_until_it_cancels(sim):
    laptop, phone, work = [await sim.device(name) for name in ("laptop", "phone", "work")]
    await promised(sim, laptop, phone)
    await sim.pair(work, laptop)
    await laptop(Join("work"))

    assert (await phone(Join("laptop"))).status == "pending"
    assert await laptop.refuses(Approve("phone")) == "JOIN_PENDING"
    assert await laptop.refuses(Invite(Intent(admit_as="user"))) == "JOIN_PENDING"

    await laptop(CancelJoin())
    await together(laptop, phone)


async def test_a_promise_is_for_one_device_and_not_for_a_space_that_comes_with_it(sim):
    phone, _ = await sim.line("phone", "tablet")
    await promised(sim, laptop := await sim.device("laptop"), phone)
    assert (await phone(Join("laptop"))).status == "pending"
    assert [each.name for each in (await laptop(ListRequests()))[0].brings] == ["tablet"]


async def test_a_promise_does_not_undo_a_later_removal(sim):
    laptop, phone = await sim.line("laptop", "phone")
    await promised(sim, laptop, phone)
    await laptop(RemoveMember("phone"))
    await trio.sleep(1)
    assert (await phone(Join("laptop"))).status == "pending"

    await phone(CancelJoin())
    await promised(sim, laptop, phone)
    await phone(Join("laptop"))
    await together(laptop, phone)


async def test_a_promise_is_kept_once_and_for_an_hour(sim):
    laptop, phone = await sim.device("laptop"), await sim.device("phone")
    await promised(sim, laptop, phone)
    await phone(Join("laptop"))
    await together(laptop, phone)
    await phone(Leave())
    assert (await phone(Join("laptop"))).status == "pending"

    await phone(CancelJoin())
    await promised(sim, laptop, phone)
    laptop.world.skew += 3601
    assert (await phone(Join("laptop"))).status == "pending"
    assert await roles(laptop) == {"laptop": "admin"}
