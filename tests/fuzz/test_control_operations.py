"""The control log and the route table, given anything that a member could sign."""

from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from operit.access.keys import DeviceKey, Signed
from operit.link.codec import decode, encode
from operit.link.errors import OperitError
from operit.routing.table import ANNOUNCEMENT, Announcement, RouteTable
from operit.space import commands
from operit.space.log import ControlLog, operation_id, sign, verify
from tests.support.mutations import fuzz, spoiled

ADMIN, USER, GUEST = (DeviceKey(bytes([number]) * 32) for number in range(3))
PROFILE = commands.Profile("device", "user", "Linux", "1", True)
FOUNDING = sign(ADMIN, "", (), 0, commands.Found(PROFILE, "00"))
SPACE = operation_id(FOUNDING)


def application_of(key, request):
    return encode(commands.Application(request, "ab", SPACE, {key.node_id: PROFILE}, 1e9))


def joining(key, request):
    yield commands.Ask(key.sign(commands.APPLICATION, application_of(key, request)))
    yield commands.Admit(request, "ab", key.node_id, {key.node_id: PROFILE}, "user")


COMMANDS = [
    commands.Found(PROFILE, "01"),
    commands.Rename("name"),
    commands.SetProfile(PROFILE),
    *joining(GUEST, "02"),
    commands.Withdraw("02"),
    commands.Refuse("02"),
    commands.Merge("ab", (USER.node_id,)),
    commands.SetRole(USER.node_id, "admin"),
    commands.SetCapabilities("custom", ("network.relay",)),
    commands.SetConnection(USER.node_id, False),
    commands.Remove(USER.node_id),
    commands.Depart(),
    commands.Confirm(USER.node_id),
]
encoded = st.sampled_from([encode(command) for command in COMMANDS])
spoiled_applications = spoiled(application_of(GUEST, "02")).map(
    lambda body: encode(commands.Ask(GUEST.sign(commands.APPLICATION, body)))
)


def space_of_two():
    log = ControlLog(SPACE)
    log.add(FOUNDING)
    for command in joining(USER, "01"):
        assert not log.add(sign(ADMIN, SPACE, log.heads, 0, command)).rejection
    return log


@fuzz
@given(st.data())
def test_no_command_blocks_replay_and_any_order_of_arrival_gives_one_policy(data):
    log = space_of_two()
    for _ in range(data.draw(st.integers(1, 6))):
        command = data.draw(encoded | encoded.flatmap(spoiled) | spoiled_applications)
        parents = data.draw(st.sampled_from([log.heads, *((key,) for key in log.entries)]))
        with suppress(OperitError):
            log.add(sign(data.draw(st.sampled_from([ADMIN, USER])), SPACE, parents, 0, msgspec.Raw(command)))

    other = ControlLog(SPACE)
    for entry in log.in_replay_order():
        other.add(entry.signed)
    assert other.policy == log.policy


@fuzz
@given(st.data())
def test_a_spoiled_operation_changes_nothing_unless_its_author_signed_it(data):
    log = space_of_two()
    good = sign(ADMIN, SPACE, log.heads, 0, commands.Rename("renamed"))
    with suppress(OperitError):
        verify(signed := decode(data.draw(spoiled(encode(good))), Signed))
        assert signed == good
    with suppress(OperitError):
        verify(signed := USER.sign(b"operit control", data.draw(spoiled(good.body))))
        log.add(signed)
    assert log.policy.name == "device"


@fuzz
@given(spoiled(encode(Announcement(SPACE, "01", 1, 90, (ADMIN.node_id,)))), st.integers(-(2**63), 2**63))
def test_a_spoiled_announcement_gives_no_route_to_a_stranger_or_for_ever(body, remaining):
    table, policy = RouteTable(ADMIN.node_id, SPACE), space_of_two().policy
    for key in (USER, GUEST):
        with suppress(OperitError):
            table.hear(key.sign(ANNOUNCEMENT, body), remaining, "", policy, 0)
    linked = [USER.node_id, GUEST.node_id]
    assert GUEST.node_id not in table.routes(policy, linked, 0).paths
    assert list(table.routes(policy, linked, 86_400).paths) == [ADMIN.node_id]
