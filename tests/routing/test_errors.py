"""Each reason for which a hop refuses a request."""

import trio
from msgspec.structs import replace

from operit.api.space import AssignRole, RemoveMember, SetConnected
from operit.routing.sealing import Payload, RoutedLink
from tests.routing.test_streams import Streams, open_work, three_hops
from tests.support.rogue import Note, failure, with_payload
from tests.support.spaces import audited, space_of


async def wrapper_for(origin, target):
    return RoutedLink(await space_of(origin), target.id, 8, Payload(origin.id, "call", b"", 1, b""))


async def test_each_has_its_code_and_an_audit_line_at_the_hop_that_refused(sim, inside):
    origin, near, far, target = await three_hops(sim)
    good, nobody = await wrapper_for(origin, target), "0" * 32
    for wrapper, hop, code in [
        (replace(good, space_id="another"), near, "WRONG_SPACE"),
        (with_payload(good, origin=nobody), near, "HOP_NOT_IN_SPACE"),
        (replace(good, target_node_id=nobody), near, "TARGET_NOT_IN_SPACE"),
        (with_payload(good, kind="tunnel"), near, "PAYLOAD_NOT_ALLOWED"),
        (replace(good, ttl=0), near, "TTL_EXPIRED"),
        (replace(good, ttl=2), far, "TTL_EXPIRED"),
        (replace(good, target_node_id=origin.id), near, "ROUTE_LOOP"),
        (replace(good, ttl=3), target, "SESSION_UNKNOWN"),
    ]:
        assert await inside(origin).inject(near, wrapper) == code
        assert (await audited(hop, "route_refused"))[-1] == code
    assert await inside(origin).to(target).call(Note("after all that")) == "noted: after all that"


async def test_no_next_peer_at_the_origin_or_at_a_relay(sim, inside):
    origin, near, _, target = await three_hops(sim)
    await target.stop()
    await trio.sleep(1)
    assert await failure(inside(origin).to(target).call(Note("x"))) == "NODE_UNREACHABLE"
    assert await inside(origin).inject(near, await wrapper_for(origin, target)) == "NODE_UNREACHABLE"


async def test_a_member_that_may_not_relay_neither_passes_requests_on_nor_is_believed(sim, inside):
    origin, near, far, target = await three_hops(sim)
    await origin(AssignRole("near", "edge"))
    await trio.sleep(1)
    wrapper = await wrapper_for(origin, target)
    assert await inside(origin).inject(near, wrapper) == "RELAY_FORBIDDEN"
    assert await inside(near).inject(far, wrapper) == "RELAY_FORBIDDEN"


async def test_a_neighbour_that_is_disconnected_or_removed_gets_nothing_passed_on(sim, inside):
    origin, near, far, target = await three_hops(sim)
    wrapper = await wrapper_for(target, origin)
    await origin(SetConnected("target", False))
    await trio.sleep(1)
    assert await inside(target).inject(far, wrapper) == "HOP_NOT_IN_SPACE"
    assert await inside(origin).inject(near, await wrapper_for(origin, target)) == "TARGET_NOT_IN_SPACE"
    await origin(RemoveMember("target"))
    await trio.sleep(1)
    assert await inside(target).inject(far, with_payload(wrapper, origin=far.id)) == "HOP_NOT_IN_SPACE"


async def test_a_right_taken_away_ends_the_streams_that_used_it(sim, inside):
    origin, _, _, target = devices = await three_hops(sim)
    streams = Streams(sim.nursery, inside(origin).to(target))
    await trio.sleep(1)
    await origin(AssignRole("far", "edge"))
    await trio.sleep(0.1)
    assert streams.errors == ["LINK_LOST"] * 2 and await open_work(inside, devices) == [0, 0, 0]


async def test_a_restarted_target_gets_a_new_handshake_and_not_an_error(sim, inside):
    origin, _, _, target = await three_hops(sim)
    await inside(origin).to(target).call(Note("before"))
    await target.restart()
    await trio.sleep(0.1)
    assert await inside(origin).to(target).call(Note("after")) == "noted: after"
