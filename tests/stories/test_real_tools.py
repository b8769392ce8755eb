"""The loop with the device's own tools, permissions and questions."""

import json
import math

import pytest
import trio

from operit.agent.space_tools import SPACE_TOOLS
from operit.api.host import AddRule, AnswerApproval, ListApprovals, SetMode
from operit.api.journals import QueryAudit
from operit.api.turns import Cancel
from operit.host.tools.catalogue import TOOLS
from operit.link.messages import Request
from operit.models import openai_request
from operit.models.provider import Prompt
from operit.routing import follower
from tests.sim.model import call, say, switch, work
from tests.support.device import posix_only

pytestmark = pytest.mark.real_tools


async def audited(device, tool):
    records = [each for each in await device(QueryAudit()) if each.payload.get("tool") == tool]
    return [(each.type, each.payload.get("decision") or each.payload.get("result")) for each in records]


async def test_a_file_is_written_edited_and_carried_to_another_device(sim):
    laptop, server = await sim.line("laptop", "server")

    turn = await laptop.turn(
        await laptop.new_chat(),
        call("write_file", path="plan.txt", content="one\ntwo\n"),
        call("share_file", path="plan.txt"),
        switch("server"),
        call("read_file", path="plan.txt"),
        call("fetch_file", name="plan.txt", path="plan.txt"),
        call("edit_file", path="plan.txt", old="two", new="three"),
        say("ok"),
    )

    here, there = await laptop.workspace(), await server.workspace()
    assert [event.ok for event in turn.of("tool_result")] == [True, True, True, False, True, True]
    assert str(there) in turn.outputs("switch_core")[0]
    assert (here / "plan.txt").read_text() == "one\ntwo\n"
    assert (there / "plan.txt").read_text() == "one\nthree\n"


async def test_a_question_is_answered_from_another_device(sim, tmp_path):
    laptop, server = await sim.line("laptop", "server")
    write = call("write_file", path=str(tmp_path / "outside"), content="text")
    turn = laptop.begin(await laptop.new_chat(), switch("server"), write, say("ok"))
    await turn.until("approval_request")

    (question,) = await laptop(ListApprovals())
    assert question.node_id == server.id and not (tmp_path / "outside").exists()
    await laptop(AnswerApproval(question.approval_id, allow=True))

    assert (await turn.rest()).status == "completed"
    assert (tmp_path / "outside").read_text() == "text"
    (answer,) = await server(QueryAudit(type="permission_ask_resolved"))
    assert answer.payload["actor"] == laptop.id


@pytest.mark.parametrize("claimed", ["laptop", "desktop", "server"])
async def test_a_question_shows_the_authenticated_sender_beside_a_claimed_origin(sim, monkeypatch, claimed):
    laptop, desktop, server = await sim.line("laptop", "desktop", "server")
    chat = await laptop.new_chat()
    await laptop.turn(chat, switch("server"), say("ok"))
    requester = {"laptop": laptop, "desktop": desktop, "server": server}[claimed].id
    monkeypatch.setattr(follower, "Request", lambda *parts, **_: Request(*parts, requester=requester))

    await laptop.begin(chat, call("run_shell", command="echo a"), say("ok")).until("approval_request")

    (question,) = await server(ListApprovals())
    doubt = "" if claimed == "laptop" else f", according to laptop ({laptop.id[:8]})"
    assert question.summary.startswith(f"On server, for a turn from {claimed}{doubt}: run_shell")
    (record,) = await server(QueryAudit(type="permission_decision", limit=1))
    assert record.payload.get("sender_node_id") == (laptop.id if doubt else None)


async def test_a_cancel_withdraws_the_question_and_runs_nothing(sim, tmp_path):
    laptop, server = await sim.line("laptop", "server")
    chat = await laptop.new_chat()
    write = call("write_file", path=str(tmp_path / "outside"), content="text")
    turn = laptop.begin(chat, switch("server"), write, say("ok"))
    await turn.until("approval_request")
    (question,) = await laptop(ListApprovals())

    await laptop(Cancel(chat))

    assert (await turn.rest()).status == "cancelled"
    assert await laptop.refuses(AnswerApproval(question.approval_id, allow=True)) == "APPROVAL_NOT_FOUND"
    assert not (tmp_path / "outside").exists()
    assert await audited(server, "write_file") == [
        ("permission_decision", "ask"),
        ("permission_ask_resolved", "deny"),
    ]


async def test_a_deny_rule_holds_on_its_own_device_only(sim):
    laptop, server = await sim.line("laptop", "server")
    await server(AddRule("deny", "write_file"))
    write = call("write_file", path="note", content="text")

    turn = await laptop.turn(await laptop.new_chat(), write, switch("server"), write, say("ok"))

    assert "server denies this" in turn.outputs("write_file")[1]
    assert [(await each.workspace() / "note").exists() for each in (laptop, server)] == [True, False]


@pytest.mark.parametrize("step", [work("a"), call("save_memory", text="b"), call("read_file", path="c")])
async def test_every_kind_of_tool_is_judged_and_audited_alike(sim, step):
    (laptop,) = await sim.line("laptop")
    (await laptop.workspace() / "c").touch()
    chat, ((tool, _),) = await laptop.new_chat(), step["calls"]

    await laptop.turn(chat, step, say("ok"))
    await laptop(AddRule("deny", tool))
    await laptop.turn(chat, step, say("ok"))

    assert await audited(laptop, tool) == [
        ("permission_decision", "allow"),
        ("tool_execute_start", None),
        ("tool_execute_result", "ok"),
        ("permission_decision", "deny"),
    ]


@posix_only
async def test_a_command_runs_in_the_workspace_of_the_device_switched_to(sim):
    laptop, server = await sim.line("laptop", "server")
    await server(SetMode("allow"))
    # A clock that jumps would time the process out at once.
    clock = trio.lowlevel.current_clock()
    clock.autojump_threshold, clock.rate = math.inf, 1
    try:
        steps = switch("server"), call("run_shell", command="pwd"), say("ok")
        turn = await laptop.turn(await laptop.new_chat(), *steps)
    finally:
        clock.autojump_threshold, clock.rate = 0, 0

    assert turn.outputs("run_shell")[0].startswith(f"{await server.workspace()}\n")


async def test_rules_know_every_tool_that_is_offered_and_the_schemas_stay_small(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(await solo.new_chat(), say("ok"))

    specs = [spec for spec in sim.model.requests[0].prompt.tools if spec.name != "work"]
    assert sorted(spec.name for spec in specs) == sorted({*SPACE_TOOLS, *(tool.name for tool in TOOLS)})
    body = openai_request.body(sim.model.requests[0].endpoint, Prompt("", [], specs), set())
    assert len(json.dumps(json.loads(body)["tools"])) < 10_000 and b"$ref" not in body
