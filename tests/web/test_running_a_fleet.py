"""Answering, admitting, undoing, attaching and working on several devices, in a real browser."""

import io

import PIL.Image
import pytest
from playwright.sync_api import expect

from tests.cli.harness import Device, eventually, script, shell, switch, wait_for_file
from tests.web.browsing import chat_of, double_tap, fits_the_screen, press, send


def test_the_note_of_an_answer_goes_under_its_own_step(page, link):
    calls = [{"event": "tool_call", "call_id": it, "name": "run_shell", "arguments": it} for it in "12"]
    events = [*calls, {"event": "approval_resolved", "summary": "allowed from laptop"}]
    page.goto(link)
    notes = page.evaluate(
        """async (events) => {
          const turn = new (await import("./turn.js")).Turn("key");
          events.forEach((event) => turn.event(event));
          return [...turn.element.querySelectorAll(".call")].map((it) => it.querySelector(".aside")?.textContent);
        }""",
        events,
    )
    assert notes == ["Allowed from laptop", None]


def test_always_is_offered_only_where_it_is_allowed(page, link, server):
    page.goto(link)
    send(page, script(switch("server"), shell("git status -s"), shell("git status -b"), "Done."))
    question = page.get_by_role("region", name="Approval")
    expect(question).to_contain_text("An admin may answer only once")
    expect(question.get_by_role("button", name="Always")).to_have_count(0)
    server("permissions", "trust", "laptop")
    try:
        page.reload()
        press(page, "Always allow git status …")
        expect(page.locator(".markdown")).to_have_text("Done.")
    finally:
        server("permissions", "distrust", "laptop")
        for rule in server("permissions", "show")["allow"]:
            server("permissions", "forget", rule)


def test_only_the_devices_that_were_shown_are_admitted(page, link, laptop, spare, tmp_path):
    extra = Device(tmp_path, "extra").launch()
    try:
        spare.launch().ready()
        page.goto(f"{link}#/space")
        double_tap(page, "Invite a device")
        page.get_by_label("Role").select_option(label="Only pair: an admin decides later")
        double_tap(page, "Make a code")
        command = page.get_by_role("dialog").locator("pre").inner_text()
        press(page, "Close")
        press(page, "Invite a device")
        expect(page.get_by_role("dialog")).to_contain_text("Making a new one ends it.")
        press(page, "Close")
        spare(*command.split()[1:])

        press(page, "Approve…")
        spare("space", "cancel")
        extra.ready()("pair", "connect", spare.address, spare("pair", "invite", "--admit")["code"], "--join")
        eventually(lambda: len(spare("nodes")["nodes"]) == 2)
        spare("space", "join", "laptop")
        press(page, "Approve")
        expect(page.get_by_role("alert")).to_contain_text("it now brings extra. Look at it again.")
        assert f"--with {extra.id}" in laptop.run("space", "approve", "spare").err
        assert len(laptop("nodes")["nodes"]) == 2

        expect(page.get_by_role("region", name="Request to join")).to_contain_text(extra.id)
        double_tap(page, "Reject")
        expect(page.get_by_role("region", name="Request to join")).to_have_count(0)
        assert [it["command"] for it in laptop("space", "log")].count("refuse") == 1
    finally:
        extra.close()
        laptop.run("pair", "remove", spare.id)


def test_review_undo_redo_rewind_and_usage(page, link, laptop):
    menu = laptop.workspace / "menu.txt"
    page.goto(link)
    send(page, "Hello")
    expect(page.locator(".markdown")).to_have_text("You said: Hello")
    expect(page.get_by_label("Stop")).to_be_hidden()  # Otherwise the next message joins this turn.
    send(page, writing := script(["write_file", {"path": "menu.txt", "content": "tea\n"}], "Written."))
    press(page, "Review")
    expect(page.get_by_role("dialog").locator(".added")).to_have_text("+tea")
    press(page, "Undo these changes")
    expect(page.locator(".changes .pill")).to_have_text("undone")
    assert not menu.exists()
    press(page, "Review")
    press(page, "Redo")
    expect(page.locator(".changes .pill")).to_be_hidden()
    assert menu.read_text() == "tea\n"

    press(page, "Chat options")
    expect(page.get_by_label("Usage")).to_contain_text("Requests3")
    press(page, "Close")
    page.get_by_label("Rewind to here").last.click()
    expect(page.get_by_role("dialog")).to_contain_text("menu.txt")
    press(page, "Undo them too")
    expect(page.get_by_label("Message", exact=True)).to_have_value(writing)
    expect(page.locator(".user")).to_have_text(["Hello"])
    assert not menu.exists()


def files_to_attach():
    photo = io.BytesIO()
    PIL.Image.new("RGB", (4000, 3000), "teal").save(photo, "JPEG")
    return [
        {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": photo.getvalue()},
        {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"quince"},
        {"name": "core dump.bin", "mimeType": "", "buffer": bytes(range(256)) * 4000},
    ]


@pytest.mark.parametrize("screen", ["phone"])
def test_photos_and_files_go_with_a_message(page, link, laptop, tmp_path):
    page.goto(link)
    page.locator("input[type=file]").set_input_files(files := files_to_attach())
    expect(page.locator(".chip")).to_have_count(3)
    assert fits_the_screen(page)
    send(page, "Look")
    expect(page.locator(".markdown")).to_have_text("text image_url")
    expect(page.locator(".user .chip")).to_have_text(["notes.txt", "core dump.bin"])
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 2000)

    said = laptop("chat", "show", chat_of(page))["messages"][0]["text"]
    (shared,) = [it["name"] for it in laptop("file", "list") if it["name"].startswith("attached/")]
    assert "quince" in said and shared in said
    laptop("file", "get", shared, tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == files[2]["buffer"]
    laptop("file", "remove", shared)


def test_a_local_chat_is_marked_and_shares_no_file(page, link, laptop, server):
    page.goto(link)
    page.get_by_label("Device").select_option(label="Local: never leaves laptop")
    page.reload()
    expect(page.get_by_label("Device")).to_have_value("local")
    page.locator("input[type=file]").set_input_files(files_to_attach()[2])
    expect(page.locator(".chip")).to_have_count(1)
    send(page, "Between us")
    expect(page.locator(".problem")).to_contain_text("a local chat takes only photos and short text files")
    press(page, "Edit")
    press(page, "Remove core dump.bin")
    press(page, "Send")
    expect(page.locator(".markdown")).to_have_text("You said: Between us")
    expect(page.locator(".top .local")).to_be_visible()
    expect(page.get_by_title("Move to another device")).to_have_count(0)
    expect(page.get_by_role("link", name="Between us")).to_contain_text("local")
    assert server("chat", "search", "Between us") == []

    press(page, "Chat options")
    press(page, "Make a shared copy")
    press(page, "Share")
    assert len(eventually(lambda: server("chat", "search", "Between us"))) == 1


def test_commands_and_delegates_show_side_by_side(page, link, laptop, server):
    everywhere = ["run_on", {"devices": ["*"], "command": f"{wait_for_file('spread')} && cat device.txt"}]
    tasks = [{"device": "server", "prompt": script(shell("touch asked"), "Not touched.")}]
    page.goto(link)
    send(page, script(everywhere, ["delegate", {"tasks": tasks}], "All done."))
    expect(page.locator(".part .state")).to_have_text(["running", "needs you"])
    first, second = page.evaluate("[...document.querySelectorAll('.part')].map((it) => it.offsetTop)")
    assert first == second
    for device in laptop, server:
        (device.workspace / "spread").touch()
    press(page, "Allow once")

    expect(page.get_by_role("region", name="Approval")).to_contain_text("touch asked")
    expect(page.locator(".part").get_by_role("link", name="Its chat")).to_be_visible()
    press(page, "Deny")
    expect(page.locator(".markdown")).to_have_text("All done.")
    expect(page.locator(".part pre")).to_contain_text(["on-laptop", "on-server", "Not touched."])
    expect(page.locator(".chats .child")).to_have_count(1)


def test_deleting_a_chat_whose_changes_are_away_asks_again(page, link, laptop, tmp_path):
    laptop("project", "add", "bakery", tmp_path)
    (tmp_path / "bread.txt").write_text("1\n")
    chat = laptop("chat", "new", "--project", "bakery")["chat_id"]
    bring = ["switch_core", {"node_id": "server", "bring_project": True}]
    laptop(
        "chat", "send", chat, script(bring, ["write_file", {"path": "bun.txt", "content": "2\n"}], "Left.")
    )
    laptop("project", "remove", "bakery")
    page.goto(f"{link}#/chat/{chat}")
    press(page, "Chat options")
    press(page, "Delete")
    page.get_by_role("dialog", name="Delete this chat?").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("bun.txt. To bring them home, ask the agent to switch")
    press(page, "Delete anyway")
    expect(page.get_by_role("heading", level=1)).to_have_text("New chat")
    assert laptop.refuses("chat", "show", chat) == "UNKNOWN_CHAT"
