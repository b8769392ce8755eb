"""What holds of every control log. A failure names its seed."""

import random
from contextlib import suppress

import msgspec
import pytest

from operit.api.rights import CAPABILITIES
from operit.link.codec import encode
from operit.link.errors import OperitError
from operit.space import commands
from operit.space.log import ControlLog
from tests.support.control import NAMES, View, key, node

DEVICES = ["ada", "bob", "cy", "dan", "eve", "fay"]
ROLES = ["admin", "admin", "user", "relay", "edge", "courier", "custom"]
ODD_VALUES = [None, -1, 2**63, float("nan"), float("inf"), "", "\x1b[2J", "x" * 300, b"\xff", [], {}, [[[]]]]


def act(chance, view, author, names):
    """One command, allowed or not."""
    name, role = chance.choice(names), chance.choice(ROLES)
    if chance.random() < 0.2:
        return view.write(author, view.ask(author, name, *chance.sample(names, chance.randrange(2)))(role))
    choices = [
        *[commands.Remove(node(name)), commands.SetRole(node(name), role)] * 4,
        commands.SetCapabilities("custom", tuple(chance.sample(CAPABILITIES, 2))),
        commands.SetConnection(node(name), chance.random() < 0.5),
        commands.Confirm(node(name)),
        commands.Rename(name),
        commands.Merge("ff", (node(name),)),
        commands.Depart(),
    ]
    return view.write(author, chance.choice(choices))


def quarrel(chance, views, authors, names, steps):
    """Mostly admins write, each on a view that has heard only some of the others."""
    for _ in range(steps):
        view = chance.choice(views)
        if chance.random() < 0.25:
            view.hear(chance.choice(views))
        admins = [name for name in map(NAMES.get, view.log.policy.admins()) if name in authors]
        act(chance, view, chance.choice(admins if admins and chance.random() < 0.9 else authors), names)


def history(chance):
    space = View.founded("ada", bob="admin", cy="admin", dan="user", eve="user")
    quarrel(chance, views := [space.fork() for _ in range(3)], DEVICES, DEVICES, 25)
    return space.hear(*views).log


def delivered(chance, entries, space_id):
    """In any order in which parents come first, with repeats, and read now and then on the way."""
    log, waiting = ControlLog(space_id), list(entries)
    while waiting:
        entry = chance.choice([each for each in waiting if all(map(log.entries.get, each.body.parents))])
        log.add(entry.signed)
        if chance.random() < 0.9:
            waiting.remove(entry)
        if chance.random() < 0.2:
            assert log.policy.space_id == space_id
    return log


def outcome(log):
    verdicts = {key: entry.rejection and entry.rejection.code for key, entry in log.entries.items()}
    return log.policy, list(log.policy.members), log.heads, log.void(), verdicts


def test_any_order_of_delivery_gives_one_policy():
    contested = 0
    for seed in range(50):
        chance = random.Random(seed)
        log = history(chance)
        contested += bool(log.void())
        for _ in range(3):
            again = delivered(chance, log.entries.values(), log.space_id)
            assert outcome(again) == outcome(log), f"seed {seed}"
    assert contested > 25


def test_the_states_kept_for_speed_are_those_of_a_whole_replay():
    for seed in range(50):
        view = View(history(chance := random.Random(seed)))
        for _ in range(3):
            act(chance, view, chance.choice([*map(NAMES.get, view.log.policy.admins()), "ada"]), DEVICES)
            afresh = view.log.copy()
            afresh._states.clear()
            assert afresh.unsettled() == view.log.unsettled(), f"seed {seed}"


def test_a_space_with_a_user_always_has_an_admin():
    for seed in range(50):
        policy = history(random.Random(seed)).policy
        assert policy.admins() or not any(map(policy.stores, policy.members)), f"seed {seed}"


def test_whoever_is_out_can_be_shown_that_it_is():
    shown = 0
    for seed in range(50):
        log = history(random.Random(seed)).copy()
        for node_id in map(node, DEVICES):
            admissions = [entry.id for entry in log.entries.values() if entry.admits(node_id)]
            if admissions and not log.policy.includes(node_id):
                theirs = ControlLog(log.space_id)
                for entry in log.with_ancestors([*admissions, *log.proof_of_exclusion(node_id)]):
                    theirs.add(entry.signed)
                assert node_id not in theirs.policy.members, f"seed {seed}"
                shown += 1
    assert shown > 50


@pytest.mark.parametrize("fate", ["removed", "courier"])
def test_whatever_a_thief_backdates_it_gains_nothing_and_takes_down_only_its_remover(fate):
    gang = ["thief", "puppet", "stooge"]
    for seed in range(60):
        chance = random.Random(seed)
        space = View.founded("thief", bob="user", ada="admin", cy="admin", vps="courier")
        views = [space.fork() for _ in range(3)]
        space.remove("ada", "thief") if fate == "removed" else space.set_role("ada", "thief", fate)
        before = space.log.policy
        quarrel(chance, views, gang, [*gang, *gang, "ada", "ada", "bob", "cy", "vps"], 20)
        after = space.hear(*views).log.policy
        assert after.members.keys() <= before.members.keys(), f"seed {seed}"
        for capability in CAPABILITIES:
            assert before.can(node("thief"), capability) or not after.can(node("thief"), capability), seed
        for bystander in map(node, ("bob", "cy", "vps")):
            assert after.members.get(bystander) == before.members[bystander], f"seed {seed}"


def spoilt(chance, value):
    if isinstance(value, dict) and value and chance.random() < 0.85:
        field = chance.choice(list(value))
        rest = {name: each for name, each in value.items() if name != field}
        return rest if chance.random() < 0.2 else rest | {field: spoilt(chance, value[field])}
    return chance.choice(ODD_VALUES)


def test_no_operation_however_malformed_stops_replay():
    kept = 0
    for seed in range(10):
        log = history(chance := random.Random(seed))
        for entry in list(log.entries.values()):
            body = msgspec.msgpack.decode(entry.signed.body)
            flipped = bytearray(entry.signed.body)
            flipped[chance.randrange(len(flipped))] = chance.randrange(256)
            for data in (
                encode(spoilt(chance, body)),
                encode(body | {"command": spoilt(chance, body["command"])}),
                encode(body | {"command": msgspec.Raw(b"\x91" * 20_000 + b"\0")}),
                bytes(flipped),
                entry.signed.body[: chance.randrange(len(flipped))],
            ):
                with suppress(OperitError):
                    kept += bool(log.add(key(NAMES[entry.author]).sign(b"operit control", data)).rejection)
        assert outcome(delivered(chance, log.entries.values(), log.space_id)) == outcome(log), f"seed {seed}"
        for admin in log.policy.admins()[:1]:
            View(log).do(NAMES[admin], commands.Rename("still working"))
            assert log.policy.name == "still working", f"seed {seed}"
    assert kept > 100
