"""A member that lies."""

import msgspec
import trio

from operit.access.keys import Signed
from operit.api.rights import MANAGE, MEMBER, PAIRED
from operit.api.space import AssignRole, Ping, ReadControlLog, RemoveMember
from operit.link.caller import next_reply
from operit.link.codec import encode, raw
from operit.link.messages import Request
from operit.routing.table import ANNOUNCEMENT, Announcement, Held
from operit.space import commands
from operit.space.exchange import FetchOperations, Offer, SwapOffers
from tests.support.rogue import failure
from tests.support.spaces import MOMENT, alone, audited, roles, space_of, together


async def test_it_promotes_itself_and_everyone_keeps_that_as_rejected(sim, inside):
    laptop, desk, rogue = await sim.line("laptop", "desk", "rogue")
    inside(rogue).offer(inside(rogue).log, inside(rogue).signs(commands.SetRole(rogue.id, "admin")))
    await trio.sleep(1)
    assert await audited(desk, "control_rejected") == ["FORBIDDEN"]
    assert (await laptop(ReadControlLog()))[-1].verdict == "rejected"
    await laptop(AssignRole("desk", "relay"))
    await together(laptop, desk, rogue, rogue="user", desk="relay")


async def test_it_writes_in_the_admins_name(sim, inside):
    laptop, desk, rogue = await sim.line("laptop", "desk", "rogue")
    log = await desk(ReadControlLog())
    own = inside(rogue).signs(commands.SetRole(rogue.id, "admin"))
    inside(rogue).offer(inside(rogue).log, Signed(inside(laptop).key.public, own.body, own.signature))
    await trio.sleep(MOMENT)
    assert await audited(desk, "control_rejected") == ["BAD_SIGNATURE"]
    assert await desk(ReadControlLog()) == log


async def test_it_says_that_its_neighbour_is_no_member(sim, inside):
    laptop, rogue = await sim.line("laptop", "rogue")
    space = await space_of(laptop)
    await inside(rogue).over_link(laptop).call(SwapOffers(Offer(space, {space: ("ab",)}, (rogue.id,))))
    await together(laptop, rogue, laptop="admin")


async def test_it_announces_in_anothers_name(sim, inside):
    laptop, desk, rogue = await sim.line("laptop", "desk", "rogue")
    lie = Announcement(await space_of(desk), "00", 1 << 61, 3600, (rogue.id,))
    own = inside(rogue).key.sign(ANNOUNCEMENT, encode(lie))
    forged = Signed(inside(laptop).key.public, own.body, own.signature)
    inside(rogue).announcer._table.held[laptop.id] = Held(forged, lie, trio.current_time() + 3600, "")
    await trio.sleep(40)
    assert await audited(desk, "announcement_rejected") == ["BAD_SIGNATURE"]
    assert (await desk(Ping("laptop"))).hops == 1


async def test_it_announces_a_link_that_the_other_end_does_not(sim, inside):
    laptop, rogue = await sim.line("laptop", "rogue")
    await sim.join(desk := await sim.device("desk"), laptop)
    await desk.stop()
    inside(rogue).announcer._announce((laptop.id, desk.id), 1 << 60)
    await trio.sleep(1)
    assert not await laptop.reaches(desk) and await laptop.reaches(rogue)


async def stolen_admin(sim, inside):
    """Returns the log as the thief had it, too."""
    laptop, desk, thief = await sim.line("laptop", "desk", "thief")
    await laptop(AssignRole("thief", "admin"))
    await trio.sleep(1)
    return laptop, desk, thief, inside(thief).log


async def test_demoted_it_backdates_its_own_promotion(sim, inside):
    laptop, desk, thief, before = await stolen_admin(sim, inside)
    await laptop(AssignRole("thief", "courier"))
    await trio.sleep(1)
    inside(thief).offer(inside(thief).log, inside(thief).signs(commands.SetRole(thief.id, "admin"), before))
    await together(laptop, desk, thief, thief="courier")
    assert await audited(laptop, "control_void", "actor") == [thief.id]


async def test_removed_it_backdates_a_promotion_a_removal_and_a_merge(sim, inside):
    laptop, desk, thief, before = await stolen_admin(sim, inside)
    await laptop(RemoveMember("thief"))
    await sim.eventually(lambda: alone(thief))
    lies = [
        commands.SetRole(thief.id, "admin"),
        commands.Remove(desk.id),
        commands.Merge(await space_of(thief), (laptop.id, desk.id, thief.id)),
    ]
    inside(thief).offer(before, *(inside(thief).signs(lie, before) for lie in lies))
    await laptop.new_chat("after the theft")

    await together(laptop, desk, laptop="admin")
    assert set(await audited(desk, "control_rejected")) == {"NOT_A_MEMBER"}
    assert await audited(desk, "control_void", "actor") == [thief.id] * 2
    assert not thief.holds("after the theft")


async def test_removed_it_takes_its_remover_down_and_still_cannot_keep_the_space(sim, inside):
    laptop, desk, thief, before = await stolen_admin(sim, inside)
    await laptop(RemoveMember("thief"))
    await sim.eventually(lambda: alone(thief))
    inside(thief).offer(before, inside(thief).signs(commands.Remove(laptop.id), before))
    await trio.sleep(MOMENT)
    assert await roles(desk) == {"desk": "admin"} and await alone(laptop)

    await sim.join(laptop, desk, role="admin")
    await together(laptop, desk, laptop="admin")


async def test_a_paired_outsider_cannot_fetch_the_log(sim, inside):
    laptop, _ = await sim.line("laptop", "desk")
    await sim.pair(laptop, outsider := await sim.device("outsider"))
    request = FetchOperations(await space_of(laptop), [line.id for line in await laptop(ReadControlLog())])
    assert await inside(outsider).over_link(laptop).call(request) == []


async def test_every_method_is_refused_to_whoever_lacks_what_it_declares(sim, inside):
    laptop, admin, courier = await sim.line(
        "laptop", "admin", "courier", roles={"admin": "admin", "courier": "courier"}
    )
    await sim.pair(laptop, outsider := await sim.device("outsider"))

    async def attempt(caller, declaration, **fields):
        async with caller.open(Request(declaration.name, raw({}), **fields), declaration.kind) as channel:
            await next_reply(channel)

    declarations = [each.method.declaration for each in inside(laptop).dispatcher.handlers.values()]
    refusals = 0
    for caller, holds in [
        (inside(admin).to(laptop), {each.peers for each in declarations} - {None} | {MANAGE}),
        (inside(courier).to(laptop), {PAIRED, MEMBER}),
        (inside(outsider).over_link(laptop), {PAIRED}),
    ]:
        for declaration in (each for each in declarations if each.peers not in holds):
            assert await failure(attempt(caller, declaration, delegated=True)) == "FORBIDDEN", (
                declaration.name
            )
            refusals += 1
    assert refusals > 150
    reasons = await audited(laptop, "request_refused")
    assert len(reasons) == min(refusals, 200)
    unknown = msgspec.structs.replace(declarations[0], name="from.the.future")
    assert await failure(attempt(inside(admin).to(laptop), unknown)) == "UNKNOWN_METHOD"
    await together(laptop, admin, courier)
