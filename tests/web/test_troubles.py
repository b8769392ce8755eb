"""The page with a model that is slow, links that drop, and devices that die.

    edge ─ home ─ relay ─ far

Home is the admin, and serves the page. Tests leave all four running and linked.
"""

import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.cli.harness import Device, eventually, script, shell, switch, wait_for_file
from tests.web.browsing import chat_of, double_tap, go_to, press, send
from tests.web.wires import Wire


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, model_url):
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as stack:
        home, relay, far, edge = devices = [Device(folder, name) for name in ("home", "relay", "far", "edge")]
        for device in devices:
            stack.callback(device.launch().close)
        for device in devices:
            device.ready()
        to_model, to_far, to_edge = (
            stack.enter_context(Wire(it)) for it in (model_url, far.address, home.address)
        )
        home("model", "add", "m", "--api", "openai", "--url", to_model.address, "--model", "m", "--share")
        home(
            "pair",
            "connect",
            relay.address,
            relay("pair", "invite", "--join")["code"],
            "--admit",
            "--role",
            "courier",
        )
        edge(
            "pair",
            "connect",
            to_edge.address,
            home("pair", "invite", "--admit", "--role", "edge")["code"],
            "--join",
        )
        eventually(lambda: len(relay("nodes")["nodes"]) == 3)
        relay("pair", "connect", to_far.address, far("pair", "invite", "--join")["code"])
        eventually(lambda: home("space", "requests"))
        home("space", "approve", "far")
        for device in home, far:
            device("permissions", "mode", "allow")
        eventually(lambda: far("model", "list"))
        link, edge_link = (it("web", "--listen", "127.0.0.1:0")["url"] for it in (home, edge))
        yield SimpleNamespace(**locals())


@pytest.fixture(autouse=True)
def whole(fleet):
    for wire in fleet.to_model, fleet.to_far, fleet.to_edge:
        wire.mend()
    eventually(lambda: all(node["reachable"] for node in fleet.home("nodes")["nodes"]))


@pytest.fixture
def link(fleet):
    return fleet.link


def crash(device):
    device.node.kill()
    device.node.wait()


def test_a_silent_model_locks_nothing(page, link, fleet):
    other = fleet.home.new_chat("Another")
    fleet.to_model.stall()
    page.goto(link)
    send(page, "Are you there?")
    expect(page.get_by_text("Working on home")).to_be_visible()
    expect(page.locator(".user")).to_have_text(["Are you there?"])
    expect(page.get_by_label("Message", exact=True)).to_be_editable()
    press(page, "Stop")
    expect(page.locator(".ending p")).to_have_text("Stopped.")

    go_to(page, "Models")
    press(page, "Test")
    expect(page.get_by_text("Waiting for its answer")).to_be_visible()
    page.get_by_role("link", name="Another").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Another")
    assert chat_of(page) == other
    go_to(page, "Models")
    expect(page.get_by_text("Waiting for its answer")).to_be_visible()
    fleet.to_model.mend()
    expect(page.get_by_text("It answered in")).to_be_visible()


def test_a_chat_that_cannot_be_set_up_is_not_left_empty(page, link, fleet):
    fleet.home("model", "add", "brief", "--api", "openai", "--url", fleet.to_model.address, "--model", "m")
    page.goto(link)
    page.get_by_label("Model").select_option(label="brief")
    fleet.home("model", "remove", "brief")
    chats = fleet.home("chat", "list")

    send(page, "For a model that has gone")

    expect(page.get_by_text("There is no model 'brief'")).to_be_visible()
    assert fleet.home("chat", "list") == chats


def test_a_slow_answer_does_not_pull_the_user_back(page, wire, fleet):
    page.goto(wire.address)
    page.get_by_label("Device").wait_for()
    wire.stall()
    send(page, "On a slow line")
    expect(page.get_by_label("Send")).to_have_attribute("aria-busy", "true")
    go_to(page, "Memory")
    wire.mend()
    expect(page.get_by_role("link", name="On a slow line")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("Memory")


@pytest.mark.parametrize("screen", ["phone"])
def test_a_draft_and_a_queued_message_outlast_a_reload(page, link, fleet):
    fleet.to_model.stall()
    page.goto(link)
    send(page, "First")
    expect(page.get_by_text("Working on home")).to_be_visible()
    send(page, "Regretted")
    send(page, "Meant")
    expect(page.get_by_text("Waiting to be read")).to_have_count(2)
    page.get_by_label("Message", exact=True).fill("Half a tho")
    page.reload()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Half a tho")
    page.locator(".queued", has_text="Regretted").get_by_role("button", name="Withdraw").click()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Regretted\n\nHalf a tho")
    fleet.to_model.mend()
    expect(page.locator(".markdown")).to_have_text(["You said: First", "You said: Meant"])
    expect(page.locator(".user")).to_have_text(["First", "Meant"])


def test_what_is_sent_as_the_connection_drops_happens_once(page, wire, fleet):
    home, chat = fleet.home, fleet.home.new_chat("Dropped")
    page.goto(f"{wire.address}#/chat/{chat}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Dropped")
    wire.stall()
    send(page, "Only once")
    expect(page.locator(".user")).to_contain_text("Sending…")
    eventually(lambda: len(home("chat", "show", chat)["messages"]) == 2)
    wire.cut()
    expect(page.locator(".user")).to_contain_text("Waiting for the connection…")
    wire.mend()
    page.reload()
    expect(page.locator(".user")).to_have_text(["Only once"])
    page.wait_for_function("() => !sessionStorage.length")
    assert len(home("chat", "show", chat)["messages"]) == 2

    go_to(page, "Memory")
    expect(page.get_by_text("Nothing remembered yet")).to_be_visible()
    page.get_by_label("New memory").fill("Tea")
    wire.stall()
    press(page, "Add")
    eventually(lambda: home("memory", "list"))
    wire.cut()
    wire.mend()
    expect(page.get_by_label("New memory")).to_have_value("")
    page.get_by_label("New memory").fill("Cake")
    double_tap(page, "Add")
    expect(page.get_by_label("New memory")).to_have_value("")
    assert sorted(it["text"] for it in home("memory", "list")) == ["Cake", "Tea"]


def test_a_task_two_hops_away_goes_on_after_its_relay_restarts(page, link, fleet):
    home, far = fleet.home, fleet.far
    command = f"{wait_for_file('more')} && echo then more && {wait_for_file('never')}"
    far("chat", "send", far.new_chat(), script(shell(command, background=True), "Started."))
    page.goto(f"{link}#/tasks/{far.id}/{far('task', 'list')[-1]['task_id']}")
    expect(page.locator(".log")).to_have_text("now waiting")
    expect(page.get_by_text("far doesn't let home cancel or retry its tasks")).to_be_visible()
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)

    crash(fleet.relay)
    expect(page.locator(".tools .state")).to_have_text("unknown")
    far("permissions", "trust", "home")
    (far.workspace / "more").touch()
    fleet.relay.launch().ready()
    expect(page.locator(".log")).to_have_text("now waiting then more now waiting")
    press(page, "Cancel")
    expect(page.locator(".tools .state")).to_contain_text("killed")

    home("chat", "send", home.new_chat(), script(shell(f'"{sys.executable}" -c "exit(3)"'), "Failed."))
    (failed,) = [it["task_id"] for it in home("task", "list")]
    page.goto(f"{link}#/tasks/{home.id}/{failed}")
    double_tap(page, "Retry")
    expect(page.get_by_role("heading", level=1)).not_to_contain_text(failed[:8])
    expect(page.locator(".tools .state")).to_have_text("failed (3)")
    assert len(home("task", "list")) == 2


def test_a_takeover_leaves_the_outcome_on_its_step_and_a_branch(page, link, fleet):
    page.goto(link)
    send(page, script(switch("far"), ["Building.", *shell(wait_for_file("built"))], "Finished."))
    page.get_by_role("link", name="Live log").wait_for()
    chat = chat_of(page)
    eventually(lambda: fleet.home("chat", "show", chat)["messages"][-1]["text"] == "Building.")
    fleet.to_far.cut()
    expect(page.get_by_text("far can't be reached, and may still be running this turn.")).to_be_visible()
    go_to(page, "Approvals")
    expect(page.locator(".empty")).to_contain_text("far can't be reached, and may have a question.")
    page.go_back()
    expect(page.get_by_role("button", name="Take over")).to_be_visible()
    send(page, "Go on here")
    page.get_by_role("dialog").get_by_role("button", name="Take over").click()
    expect(page.locator(".markdown")).to_have_text(["Building.", "You said: Go on here"])
    step = page.locator(".stretch", has=page.locator("header", has_text="far")).locator(".step")
    expect(step.locator(".outcome")).to_have_text("outcome unknown")
    expect(step.locator("summary")).to_contain_text("import os")
    expect(page.locator(".step")).to_have_count(2)

    (fleet.far.workspace / "built").touch()
    fleet.far("chat", "attach", chat)
    fleet.to_far.mend()
    page.get_by_role("link", name="Branch on far").click()
    expect(page.locator(".markdown")).to_have_text(["Building.", "Finished."])
    press(page, "Chat options")
    press(page, "Duplicate this branch")
    expect(page.get_by_role("heading", level=1)).to_contain_text("(fork)")
    expect(page.locator(".markdown")).to_have_text(["Building.", "Finished."])


def test_a_reply_that_was_cut_off_stays_with_a_note(page, link, fleet):
    fleet.to_model.stall(after=b"middle")
    page.goto(link)
    send(page, script(switch("far"), "Up to the middle " + "and more " * 50))
    expect(page.locator(".markdown")).to_contain_text("Up to the middle")
    fleet.to_far.cut()
    press(page, "Take over")
    fleet.to_model.cut()
    fleet.to_model.mend()
    fleet.to_model.stall()
    page.get_by_role("dialog").get_by_role("button", name="Take over").click()
    expect(page.get_by_text("Working on home")).to_be_visible()
    expect(page.locator(".unsaved")).to_contain_text("Up to the middle")
    expect(page.locator(".unsaved small")).to_contain_text("far was lost as it wrote this")
    press(page, "Stop")
    expect(page.locator(".ending p")).to_have_text("Stopped.")


def test_when_the_device_that_serves_the_page_dies_it_cannot_tell(page, link, fleet):
    fleet.to_model.stall(after=b"middle")
    page.goto(link)
    send(page, script("Up to the middle " + "and more " * 50))
    expect(page.locator(".markdown")).to_contain_text("Up to the middle")
    crash(fleet.home)
    expect(page.locator("#connection")).to_contain_text("can't tell what is happening")
    expect(page.locator(".ending")).to_have_text("This page can't tell whether the turn is still running.")
    expect(page.locator(".pulse")).to_have_count(0)
    expect(page.locator(".markdown")).to_contain_text("Up to the middle")
    fleet.home.launch().ready()
    expect(page.locator(".ending")).to_have_text("Operit crashed on this turn's device.Resume")
    expect(page.locator(".markdown")).to_contain_text("Up to the middle")


def test_an_edge_is_offered_only_what_it_may_do_and_knows_when_it_is_blind(page, fleet):
    home, chat = fleet.home, fleet.home.new_chat()
    home("permissions", "mode", "ask")
    try:
        home("chat", "send", chat, script(shell("touch asked"), "Done."), "--detach")
        page.goto(f"{fleet.edge_link}#/space")
        press(page, "Invite a device")
        expect(page.get_by_role("dialog")).to_contain_text("Only an admin can let a device in: home.")
        expect(page.get_by_label("Role")).to_have_count(0)
        press(page, "Close")
        go_to(page, "Approvals")
        expect(page.locator(".approval")).to_contain_text("edge may not answer this")
        expect(page.locator(".approval button")).to_have_count(0)

        fleet.to_edge.cut()
        expect(page.locator(".empty h2")).to_have_text("Can't tell what is waiting")
        home("permissions", "trust", "edge")
        fleet.to_edge.mend()
        press(page, "Deny and say why…")
        page.get_by_role("dialog").get_by_role("textbox").fill("Not today")
        page.get_by_role("dialog").get_by_role("button", name="Deny").click()
        page.goto(f"{page.url.partition('#')[0]}#/chat/{chat}")
        expect(page.locator(".step .why")).to_have_text("It was not run on home. The reason: Not today")
    finally:
        home("permissions", "mode", "allow")
