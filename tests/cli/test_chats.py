"""Turns and chats from the command line, against real nodes."""

import json
import re
import signal
import sys

import pytest

from tests.cli.harness import eventually, read_until, script, shell, switch, wait_for_file
from tests.support.device import posix_only

ATTACK = "\x1b]0;stolen\x07\x9b2J\u202e"


def test_a_piped_log_joins_the_question_and_only_the_answer_is_printed(laptop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    question = script(["Let me look.", *shell("echo looking")], "Because of **this**.")
    result = laptop.run("ask", question, stdin=b"line one\r\nbad \xff byte\n")
    assert (result.status, result.out) == (0, "Because of **this**.\n")
    assert result.err == "laptop › Let me look.\nlaptop $ echo looking\n  │ looking\n"
    chat = laptop("chat", "show", "last")
    assert chat["messages"][0]["text"] == f"{question}\n\nline one\nbad \ufffd byte"
    assert {"name": chat["project"], "folder": str(tmp_path.resolve()), "local": False} in laptop(
        "project", "list"
    )


def test_events_have_their_fields_and_a_cursor_resumes_them(laptop, server):
    chat = laptop.new_chat()
    steps = script(switch("server"), ["read_file", {"path": "device.txt"}], "Read it.")
    events = laptop.run("chat", "send", chat, "-", "--json", stdin=steps).lines
    assert all({"event", "chat_id", "node_id", "cursor"} <= event.keys() for event in events)
    kinds = [event["event"] for event in events if event["event"] != "text"]
    assert kinds == [
        "turn_started",
        "tool_call",
        "tool_result",
        "handoff",
        "tool_call",
        "tool_result",
        "turn_finished",
    ]
    assert events[1]["arguments"] == {"node_id": "server"}
    assert (events[3]["from"], events[3]["to"]) == (laptop.id, server.id)
    rest = server.run("--json", "chat", "attach", chat[:6], "--after", events[3]["cursor"]).lines
    assert rest[:2] == events[4:6] and "on-server" in rest[1]["output"]
    shown = laptop.says("chat", "show", chat)
    assert "laptop ──▶ server" in shown
    assert "server read_file device.txt\n" in shown and shown.endswith("server › Read it.\n")


def test_a_command_that_keeps_giving_the_same_output_stops_the_turn(laptop):
    steps = script(*[shell("echo same")] * 6, "Never said.")
    events = laptop.run("--json", "chat", "send", laptop.new_chat(), steps).lines
    assert [event.get("event") for event in events].count("tool_result") == 5
    assert events[-1]["error"]["code"] == "AGENT_LOOPING"


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_only_ctrl_c_cancels(laptop):
    chat = laptop.new_chat()
    sender = laptop.spawn("--json", "chat", "send", chat, script(shell(wait_for_file("never"))))
    read_until(sender, "task_started")
    sender.kill()
    assert laptop.refuses("chat", "send", chat, "again") == "CHAT_BUSY"
    watcher = laptop.spawn("--json", "chat", "attach", chat)
    read_until(watcher, "task_started")
    watcher.send_signal(signal.SIGINT)
    assert read_until(watcher, "turn_finished")["status"] == "cancelled"
    assert json.loads(watcher.stdout.readline())["error"]["code"] == "CANCELLED"
    assert watcher.wait() == 1


def test_an_approval_is_answered_by_another_command(laptop, server):
    chat = server.new_chat()
    assert "chat attach" in server.says("chat", "send", chat, script(shell("echo yes"), "Ran."), "--detach")
    (pending,) = eventually(lambda: laptop("approvals", "list"))
    assert (pending["node_id"], pending["chat_id"]) == (server.id, chat)
    assert "echo yes" in laptop.says("approvals", "list")
    laptop("approvals", "allow", pending["approval_id"])
    assert server.says("chat", "attach", chat).endswith("  │ yes\nserver › Ran.\n")
    task = laptop("task", "list", "--node", "server")[-1]
    assert task["state"] == "completed"
    assert laptop.says("task", "logs", task["task_id"], "--node", "server") == "yes\n"


def test_no_command_prints_an_escape_sequence(laptop):
    (laptop.workspace / "attack.txt").write_text(ATTACK, encoding="utf-8")
    chat = laptop.new_chat(f"title {ATTACK}")
    memory = laptop("memory", "add", ATTACK)["id"]
    steps = [ATTACK, "read_file", {"path": "attack.txt"}], shell(f'echo "{ATTACK}"'), [ATTACK, {}], ATTACK
    commands = [["chat", "send", chat, script(*steps)], ["chat", "list"], ["chat", "search", "stolen"]]
    commands += [["chat", "show", chat, "--full"], ["chat", "export", chat, "--format", "markdown"]]
    commands += [["chat", "export", chat], ["task", "list"], ["audit", "--chat", chat], ["memory", "list"]]
    commands += [["journal", "replay", chat], ["chat", "show", ATTACK]]
    for command in commands:
        for form in ([], ["--json"]):
            result = laptop.run(*command, *form)
            printed = result.out + result.err
            assert "stolen" in printed, result
            assert not set("\x1b\x07\x9b\u202e") & set(printed), command
    laptop("memory", "remove", memory)


def test_an_export_comes_back_whole_and_importing_twice_adds_nothing(laptop, server, tmp_path):
    chat = laptop.new_chat("To export")
    laptop("chat", "send", chat, script(["read_file", {"path": "device.txt"}], "切换到服务器"))
    before = laptop("chat", "show", chat)
    (export := tmp_path / "chat.jsonl").write_text(laptop.says("chat", "export", chat), encoding="utf-8")
    assert laptop("chat", "import", export) == [{"chat_id": chat, "added": 0}]
    laptop("chat", "delete", chat)
    assert laptop("chat", "search", "切换") == []
    (back,) = laptop("chat", "import", export)
    assert back["chat_id"] != chat
    assert laptop("chat", "import", export) == [{"chat_id": back["chat_id"], "added": 0}]
    after = laptop("chat", "show", back["chat_id"])
    assert (after["title"], after["messages"]) == (before["title"], before["messages"])
    eventually(lambda: [it["chat_id"] for it in server("chat", "search", "切换")] == [back["chat_id"]])
    assert laptop.says("chat", "send", back["chat_id"], "go on") == "laptop › You said: go on\n"


def test_a_bad_line_stops_an_import_and_keeps_what_came_before(laptop):
    good = json.dumps({"title": "Kept", "messages": [{"role": "user", "content": "hello"}]})
    result = laptop.run("chat", "import", "-", stdin=f"\ufeff{good}\r\n\r\n{{broken\r\n")
    assert result.status == 1 and "line 3" in result.err and "before that: 1 chat" in result.err
    assert laptop.refuses("chat", "import", "-", stdin="\r\n") == "BAD_IMPORT"
    assert laptop("chat", "show", "Kept")["messages"][0]["text"] == "hello"


def test_managing_a_chat(laptop, server):
    chat = laptop.new_chat("Old name")
    laptop("chat", "send", "Old name", "hello")
    laptop("chat", "rename", "last", "New name")
    assert "runs on server" in laptop.says("chat", "move", "New name", "SERVER")
    assert "server › You said: where?" in laptop.says("chat", "send", chat, "where?")
    fork = laptop("chat", "fork", chat)["chat_id"]
    assert "You said: where?" in laptop.says("chat", "show", fork)
    assert "has no project 'typo'" in laptop.run("chat", "new", "--project", "typo").err
    assert laptop.refuses("chat", "resume", chat) == "NOTHING_TO_RESUME"
    assert laptop.refuses("chat", "show", "no such chat") == "UNKNOWN_CHAT"
    assert laptop.refuses("ask", "hi", "--model", "nonesuch") == "UNKNOWN_MODEL"


def test_a_chat_forks_before_a_message_whose_id_it_shows(laptop):
    chat = laptop.new_chat()
    for text in ("one", "two"):
        laptop("chat", "send", chat, text)
    first, second = re.findall(r"^message (\w+)$", laptop.says("chat", "show", chat), re.MULTILINE)
    for message, texts in ((first, []), (second, ["one", "You said: one"])):
        fork = laptop("chat", "fork", chat, "--before", message)["chat_id"]
        assert [it["text"] for it in laptop("chat", "show", fork)["messages"]] == texts
    assert {laptop.refuses("chat", "fork", chat, "--before", it) for it in ("", "nonsense")} == {"NOT_FOUND"}


def test_a_chat_can_start_on_another_device(laptop, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert laptop("ask", "hello", "--device", "server")["node_id"] == server.id
    assert laptop("chat", "new", "--device", "server")["node_id"] == server.id
    chats = len(laptop("chat", "list"))
    assert laptop.refuses("ask", "hello", "--device", "nowhere") == "UNKNOWN_NODE"
    assert len(laptop("chat", "list")) == chats


@posix_only
def test_commands_get_the_variables_of_the_users_shell_and_no_disk_does(laptop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = script(shell('echo "$FROM_DIRENV" | tr a-z A-Z'), "ok")
    result = laptop.run("--json", "ask", steps, FROM_DIRENV="lent-for-a-while", NOT_UNICODE="\udcff")
    assert "LENT-FOR-A-WHILE" in result.out
    files = [path for path in laptop.home.parent.rglob("*") if path.is_file()]
    assert not any(b"lent-for-a-while" in path.read_bytes() for path in files)
