"""Chats in a real browser, against real nodes."""

from urllib.parse import urljoin

from playwright.sync_api import expect

from tests.cli.harness import script, shell, switch, wait_for_file
from tests.web.browsing import both_screens, fits_the_screen, go_to, import_chat, press, send


@both_screens
def test_a_turn_moves_asks_and_is_the_same_after_a_reload(page, link, server, screen):
    (server.workspace / f"{screen}.txt").write_text("one\ntwo\n")
    edit = ["edit_file", {"path": f"{screen}.txt", "old": "two", "new": "three " * 30}]
    page.goto(link)
    send(page, script(["Going there.", *switch("server")], edit, shell("cat device.txt"), "All **done**."))

    expect(page.get_by_role("region", name="Approval")).to_contain_text("cat device.txt")
    expect(page).to_have_title("(1) Operit")
    assert fits_the_screen(page)
    press(page, "Allow once")
    for _ in ("live", "stored"):
        here, there = page.locator(".stretch").first, page.locator(".stretch").nth(1)
        expect(there.locator("strong")).to_have_text("done")
        expect(here.locator("header")).to_have_text("laptop")
        expect(there.locator("header")).to_have_text("laptop hands over to server")
        expect(there.locator(".removed")).to_have_text("-two")
        expect(page.get_by_label("Stop")).to_be_hidden()
        expect(page.locator(".changed")).to_have_text("Changed 1 file on server.")
        expect(there.get_by_text("on-server")).to_be_hidden()
        there.locator("summary", has_text="cat device.txt").click()
        expect(there.get_by_text("on-server")).to_be_visible()
        expect(page.locator(".user")).to_have_count(1)
        page.reload()


def test_a_travelling_project_shows_its_progress_until_the_result(page, link):
    page.goto(link)
    outcomes = page.evaluate(
        """async (events) => {
          const turn = new (await import("./turn.js")).Turn("key");
          return events.map((event) => (turn.event(event), turn.element.querySelector(".outcome").textContent));
        }""",
        [
            {"event": "tool_call", "node_id": "a", "call_id": "1", "name": "switch_core", "arguments": "{}"},
            {"event": "progress", "node_id": "a", "summary": "Sending to <b>desk</b>: 1 of 2 MB"},
            {"event": "tool_result", "node_id": "a", "call_id": "1", "name": "switch_core", "ok": False},
        ],
    )
    assert outcomes == ["", "Sending to <b>desk</b>: 1 of 2 MB", "failed"]


def test_a_step_that_is_unfolded_while_its_turn_is_redrawn_stays_so(page, link):
    page.goto(link)
    call = {"role": "assistant", "calls": [{"id": "1", "name": "run_shell", "arguments": "{}"}]}
    result = {"role": "tool", "call_id": "1", "tool": "run_shell", "text": "done"}
    shown = page.evaluate(
        """async (stored) => {
          const timeline = new (await import("./timeline.js")).Timeline();
          timeline.load(stored.slice(0, 1), true);
          await timeline.draw();
          timeline.load(stored, false);
          const redrawn = timeline.draw();
          timeline.element.querySelector("summary").click();
          await redrawn;
          return timeline.element.querySelector("details[open] pre:not(.arguments)")?.textContent;
        }""",
        [{"id": it["role"], "turn_id": "turn", "node_id": "a", "message": it} for it in (call, result)],
    )
    assert shown == "done"


def test_a_rewrite_shows_only_its_diff_and_a_merge_is_unfolded(page, link, laptop, tmp_path):
    laptop("project", "add", "cafe", tmp_path)
    chat = laptop("chat", "new", "--project", "cafe")["chat_id"]
    (tmp_path / "tea.txt").write_text("3\n")
    read, write = ["read_file", {"path": "tea.txt"}], ["write_file", {"path": "tea.txt", "content": "4\n"}]
    bring = ["switch_core", {"node_id": "server", "bring_project": True}]
    add = ["write_file", {"path": "cake.txt", "content": "5\n"}]
    laptop("chat", "send", chat, script(read, write, bring, add, switch("laptop"), "Home."))
    laptop("project", "remove", "cafe")
    page.goto(f"{link}#/chat/{chat}")
    expect(page.locator(".step", has=page.locator(".removed")).locator("pre")).to_have_count(1)
    expect(page.get_by_text("Merged the changes to 1 file from server")).to_be_visible()
    expect(page.locator(".changed")).to_have_text("Changed 2 files on laptop.")


def test_a_turn_from_elsewhere_appears_and_is_denied_from_the_inbox(page, link, server):
    chat = server.new_chat("Sent from the server")
    page.goto(f"{link}#/chat/{chat}")
    server("chat", "send", chat, script(shell("touch denied # \u202e"), "Very well."), "--detach")
    expect(page.get_by_role("link", name="Sent from the server")).to_contain_text("needs you")
    go_to(page, "Space")
    expect(page.locator(".map .node", has_text="server")).to_contain_text("running 1 turn")
    go_to(page, "Approvals")
    expect(page.locator(".approval pre")).to_contain_text("touch denied # \\u202e")
    press(page, "Deny")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.get_by_role("link", name="Sent from the server").click()
    expect(page.locator(".markdown")).to_have_text("Very well.")
    expect(page.locator(".outcome")).to_have_text("denied")
    expect(page.locator(".step .why")).to_have_text("It was not run on server.")
    assert not (server.workspace / "denied").exists()


@both_screens
def test_a_reload_in_mid_turn_loses_and_repeats_nothing(page, link, laptop, screen):
    words = " ".join(f"w{number}" for number in range(40))
    page.goto(link)
    send(page, script([words, *shell(wait_for_file(f"go-{screen}"))], "After."))
    expect(page.locator(".markdown")).to_contain_text("w3")
    page.reload()
    expect(page.locator(".markdown")).to_have_text(words)
    expect(page.get_by_text("Working on laptop")).to_be_visible()

    send(page, "And one more thing")
    expect(page.locator(".queued")).to_contain_text("And one more thing")
    expect(page.locator(".queued")).to_contain_text("Waiting to be read")
    (laptop.workspace / f"go-{screen}").touch()
    expect(page.locator(".markdown")).to_have_text([words, "You said: And one more thing"])
    expect(page.locator(".queued")).to_have_count(0)
    expect(page.locator(".user")).to_have_count(2)
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_a_phone_that_wakes_with_a_dead_socket_catches_up(page, link, laptop):
    sockets, dead = [], []

    def carry(near):
        sockets.append(near)
        far = near.connect_to_server()
        far.on_message(lambda message: near in dead or near.send(message))

    page.route_web_socket("**/link", carry)
    page.clock.install()
    page.goto(link)
    send(page, script(["Before.", *shell(wait_for_file("woken"))], "After."))
    expect(page.get_by_role("link", name="Live log")).to_be_visible()
    expect(page.locator(".markdown")).to_have_text(["Before."])  # The node parses it, over the same socket.

    dead += sockets
    (laptop.workspace / "woken").touch()
    laptop("chat", "attach", page.url.rpartition("/")[2])
    expect(page.locator(".markdown")).to_have_text(["Before."])
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    page.clock.fast_forward(5000)
    expect(page.locator(".markdown")).to_have_text(["Before.", "After."])
    expect(page.get_by_label("Stop")).to_be_hidden()


def test_stop_resume_move_rename_and_delete(page, link, laptop, server):
    page.goto(link)
    send(page, script(shell(wait_for_file("never")), "Resumed."))
    page.get_by_role("link", name="Live log").wait_for()
    chat = page.url.rpartition("/")[2]
    press(page, "Stop")
    expect(page.locator(".ending p")).to_have_text("Stopped.")
    expect(page.locator(".outcome")).to_have_text("stopped")
    page.reload()
    press(page, "Resume")
    expect(page.locator(".markdown")).to_have_text("Resumed.")
    expect(page.locator(".turn .notice")).to_have_text("Resumed.")
    expect(page.get_by_label("Stop")).to_be_hidden()

    page.get_by_title("Move to another device").click()
    page.get_by_role("dialog").get_by_role("button", name="server").click()
    expect(page.get_by_title("Move to another device")).to_have_text("server")
    send(page, "Where now?")
    expect(page.locator(".stretch").last).to_have_text("serverYou said: Where now?")

    press(page, "Chat options")
    page.get_by_label("Title").fill("Renamed")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    press(page, "Chat options")
    press(page, "Delete")
    page.get_by_role("dialog", name="Delete this chat?").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("link", name="Renamed")).to_have_count(0)
    assert laptop.refuses("chat", "show", chat) == "UNKNOWN_CHAT"


HOSTILE = """<script>window.owned = 1</script><img src=x onerror="window.owned = 1"><iframe src="/frame"></iframe>

[click](javascript:window.owned=1) [data](data:text/html,x) [cased](JaVaScRiPt:1) [local](/link)
![pixel](PIXEL) [quote](https://example.net/"onmouseover="window.owned=1)

```"><script>window.owned = 1</script>
</pre><svg onload="window.owned = 1">
```

"""


@both_screens
def test_a_hostile_message_stays_text(page, link, laptop, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "<b>" * 99, "arguments": HOSTILE}}
    knots = ["W" * 500, ">" * 5000, "- " * 5000, "|a" * 900 + "\n" + "|-" * 900]
    pixel = urljoin(link, "/pixel.png")  # our own server, but outside the page
    said = HOSTILE.replace("PIXEL", pixel)
    messages = [
        {"role": "user", "content": HOSTILE},
        {"role": "assistant", "content": said + "\n\n".join(knots), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": HOSTILE},
    ]
    chat = import_chat(laptop, tmp_path, {"title": HOSTILE[:90], "messages": messages})
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{link}#/chat/{chat}")
    page.locator("summary").click()

    expect(page.locator(".markdown p").first).to_have_text(HOSTILE.partition("\n")[0])
    expect(page.locator("#view :is(script, img, iframe, b, [onload], [onmouseover])")).to_have_count(0)
    targets = page.locator(".markdown a").evaluate_all("(links) => links.map((it) => it.protocol + it.rel)")
    assert targets == ["http:noopener noreferrer", "https:noopener noreferrer"]
    assert page.evaluate("window.owned") is None
    assert all(url.startswith(link.partition("?")[0]) for url in asked)
    assert fits_the_screen(page)


def test_a_long_chat_shows_its_end_first(page, link, laptop, tmp_path):
    messages = [{"role": role, "content": f"{role} {n}"} for n in range(70) for role in ("user", "assistant")]
    page.goto(f"{link}#/chat/{import_chat(laptop, tmp_path, {'title': 'Long', 'messages': messages})}")
    expect(page.get_by_text("assistant 69")).to_be_in_viewport()
    expect(page.locator(".user")).to_have_count(30)
    press(page, "Show earlier messages")
    expect(page.locator(".user")).to_have_count(60)
    expect(page.get_by_text("user 40")).to_be_in_viewport()
