"""What a control log means, above all when its authors didn't hear each other."""

import pytest

from operit.link.codec import encode, raw
from operit.link.errors import OperitError
from operit.space import commands, log
from operit.space.commands import Depart, Merge, Remove, Rename, SetCapabilities, SetRole
from operit.space.log import ControlBody, ControlLog, operation_id, sign
from tests.support.control import View, key, node, profile


def test_only_an_admin_manages_and_a_refused_command_blocks_nothing():
    space = View.founded("ada", bob="user")
    assert space.refuses("bob", SetRole(node("bob"), "admin")) == "FORBIDDEN"
    assert space.refuses("stranger", Depart()) == "NOT_A_MEMBER"
    assert space.refuses("bob", commands.Found(profile("bob"), "01")) == "FORBIDDEN"
    space.do("ada", Rename("home"))
    assert (space.log.policy.name, space.roles) == ("home", {"ada": "admin", "bob": "user"})


def test_the_last_admin_can_neither_step_down_nor_leave_nor_empty_its_role():
    space = View.founded("ada", bob="user")
    assert space.refuses("ada", SetRole(node("ada"), "user")) == "LAST_ADMIN"
    assert space.refuses("ada", Depart()) == "LAST_ADMIN"
    space.do("ada", SetCapabilities("keeper", ("space.manage",)))
    space.set_role("ada", "ada", "keeper")
    assert space.refuses("ada", SetCapabilities("keeper", ("network.relay",))) == "LAST_ADMIN"


def test_an_admission_names_only_those_who_applied():
    space = View.founded("ada")
    asked = space.ask("ada", "bob")("user")
    smuggling = commands.Admit(asked.request, "5", node("bob"), {node("eve"): profile("eve")}, "user")
    assert space.refuses("ada", smuggling) == "FORBIDDEN"


def test_wall_clocks_decide_nothing():
    space = View.founded("ada")
    space.write("ada", Rename("from the future"), at=9e9)
    space.write("ada", Rename("later"), at=0)
    assert space.log.policy.name == "later"


@pytest.mark.parametrize("padding", [0, 9])
def test_a_removed_admin_gains_nothing_by_backdating(padding):
    space = View.founded("thief", ada="admin", bob="user")
    thief = space.fork()
    space.remove("ada", "thief")
    thief.pad("thief", padding)
    thief.admit("thief", "puppet", "admin")
    thief.remove("puppet", "bob")
    thief.do("puppet", Rename("mine"))
    thief.do("thief", Merge("66", (node("ada"), node("thief"))))
    assert space.hear(thief).roles == {"ada": "admin", "bob": "user"}
    assert space.log.policy.name == "thief"


def test_what_an_admin_did_before_its_removal_stands():
    space = View.founded("ada", bob="admin")
    space.admit("bob", "cy")
    space.remove("ada", "bob")
    assert space.roles == {"ada": "admin", "cy": "user"}


def test_admins_that_remove_each_other_both_go_and_the_earliest_user_inherits():
    space = View.founded("ada", vps="relay", bob="admin", cy="user", dan="user")
    other = space.fork()
    space.remove("ada", "bob")
    other.remove("bob", "ada")
    assert space.hear(other).roles == {"vps": "relay", "cy": "admin", "dan": "user"}
    space.set_role("cy", "dan", "admin")
    assert space.roles == {"vps": "relay", "cy": "admin", "dan": "admin"}


def test_a_ring_of_three_removals_takes_effect_whole():
    space = View.founded("ada", bob="admin", cy="admin", dan="user")
    views = space.fork(), space.fork(), space.fork()
    for view, admin, victim in zip(views, ("ada", "bob", "cy"), ("bob", "cy", "ada"), strict=True):
        view.remove(admin, victim)
    assert space.hear(*views).roles == {"dan": "admin"}


def test_a_removal_by_one_who_was_being_removed_is_void():
    space = View.founded("ada", bob="admin", cy="admin")
    other = space.fork()
    space.remove("ada", "bob")
    other.remove("bob", "cy")
    assert space.hear(other).roles == {"ada": "admin", "cy": "admin"}


def test_a_demoted_admin_does_not_inherit_by_taking_its_demoter_down():
    space = View.founded("thief", ada="admin", bob="user")
    thief = space.fork()
    space.set_role("ada", "thief", "user")
    thief.remove("thief", "ada")
    assert space.hear(thief).roles == {"thief": "user", "bob": "admin"}


@pytest.mark.parametrize(("wanted", "left_with"), [("user", "courier"), ("edge", "(none)")])
def test_a_puppet_cannot_soften_a_demotion(wanted, left_with):
    space = View.founded("ada", bob="user", thief="admin")
    thief = space.fork()
    space.set_role("ada", "thief", "courier")
    thief.admit("thief", "puppet", "admin")
    puppet = thief.fork()
    thief.remove("thief", "ada")
    puppet.set_role("puppet", "thief", wanted)
    assert space.hear(thief, puppet).roles == {"bob": "admin", "thief": left_with}


def test_a_thief_cannot_clear_the_way_for_an_heir_of_its_choice():
    space = View.founded("thief", bob="user", accomplice="user", ada="admin")
    thief = space.fork()
    space.remove("ada", "thief")
    thief.remove("thief", "bob")
    thief.set_role("thief", "ada", "edge")
    thief.admit("thief", "puppet", "admin")
    puppet = thief.fork()
    thief.do("thief", Depart())
    puppet.do("puppet", Depart())
    thief.hear(puppet).remove("accomplice", "ada")
    assert space.hear(thief).roles == {"bob": "admin", "accomplice": "user"}


def test_a_puppet_that_comes_and_goes_makes_no_heir():
    space = View.founded("thief", accomplice="user", bob="user", ada="user")
    thief = space.fork()
    space.set_role("thief", "ada", "admin")
    space.set_role("thief", "bob", "admin")
    space.remove("ada", "thief")
    thief.admit("thief", "puppet", "admin")
    puppet = thief.fork()
    thief.do("thief", Depart())
    puppet.do("puppet", Depart())
    thief.hear(puppet).set_role("accomplice", "accomplice", "admin")
    assert space.hear(thief).roles == {"accomplice": "user", "bob": "admin", "ada": "admin"}


def test_a_step_down_voids_nothing_until_another_admin_confirms_it():
    space = View.founded("ada", bob="admin")
    backdated = space.fork()
    space.set_role("ada", "ada", "user")
    backdated.do("ada", Rename("behind your back"))
    assert space.fork().hear(backdated).log.policy.name == "behind your back"
    space.do("bob", commands.Confirm(node("ada")))
    assert space.hear(backdated).log.policy.name == "ada"


def test_a_second_approval_does_not_bring_back_whom_the_first_admin_removed():
    space = View.founded("ada", bob="admin")
    admission = space.ask("ada", "cy")
    other = space.fork()
    space.do("ada", admission("user"))
    space.remove("ada", "cy")
    other.pad("bob", 3)
    other.do("bob", admission("user"))
    assert "cy" not in space.hear(other).roles


def test_a_removed_node_comes_back_only_by_asking_for_itself():
    space = View.founded("ada", bob="user")
    space.remove("ada", "bob")
    space.do("ada", space.ask("ada", "cy", "bob")("user"))
    assert list(space.roles) == ["ada", "cy"]
    space.admit("ada", "bob")
    assert list(space.roles) == ["ada", "cy", "bob"]


def test_an_operation_with_no_place_in_the_graph_is_refused():
    space, other = View.founded("ada"), View.founded("bob")
    for signed, code in [
        (other.do("bob", Rename("x")).signed, "WRONG_SPACE"),
        (sign(key("ada"), space.log.space_id, (), 0, Rename("x")), "WRONG_SPACE"),
        (sign(key("ada"), space.log.space_id, ("ab",), 0, Rename("x")), "BAD_OPERATION"),
    ]:
        with pytest.raises(OperitError) as refusal:
            space.log.add(signed)
        assert refusal.value.code == code


def test_a_founding_operation_that_names_another_space_is_refused():
    # Kept, it would be filed under that other Space at the next start, and stop it.
    signed = sign(key("eve"), "abc", (), 0, commands.Found(profile("eve"), "00"))
    with pytest.raises(OperitError, match="another Space"):
        ControlLog(operation_id(signed)).add(signed)


def test_a_newer_versions_fields_apply_and_its_commands_are_kept_as_rejected():
    space = View.founded("ada")
    command = raw({"type": "rename", "name": "home", "colour": "blue"})
    body = {"space": space.log.space_id, "parents": space.log.heads, "at": 0, "command": command, "more": 1}
    assert set(body) > set(ControlBody.__struct_fields__)
    space.log.add(key("ada").sign(b"operit control", encode(body)))
    assert space.refuses("ada", {"type": "teleport"}) == "PROTOCOL_ERROR"
    assert space.log.policy.name == "home"


def test_a_full_log_says_how_to_go_on(monkeypatch):
    space = View.founded("ada", bob="user")
    monkeypatch.setattr(log, "MAX_OPERATIONS", 3)
    with pytest.raises(OperitError, match="space recover"):
        space.write("ada", Remove(node("bob")))
