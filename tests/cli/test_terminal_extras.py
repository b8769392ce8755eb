"""The terminal's Esc, "!", /output, resizing and --continue, and the live lines of parts."""

import subprocess

import psutil

from tests.cli.harness import script, shell, wait_for_file
from tests.cli.pseudo_terminal import CTRL_C, ENTER, ESCAPE, Terminal


def test_escape_cancels_and_keeps_the_draft_and_results_stay_in_reach(laptop):
    steps = shell("seq 101 120"), shell("seq 50000"), shell(wait_for_file("never")), "Not cancelled."
    with Terminal(laptop) as terminal:
        terminal.ready().enter(script(*steps))
        terminal.shows("  │ now waiting", "… 14 more lines · /output 1", "… 49,994 more lines · /output 2")
        terminal.type("a draft", ESCAPE + "b", "rough ")  # Alt-B, which goes back a word
        terminal.shows("› a rough draft")
        assert laptop("chat", "show", "last")["status"] == "unfinished"
        terminal.type(ESCAPE)
        terminal.shows("Cancelled.", "───\n› a rough draft")
        terminal.type(CTRL_C, "/output 1", ENTER)
        terminal.shows("Result 1 of 3\n101\n102\n103\n")
        terminal.enter("/output 9")
        terminal.shows("Give a number from 1 to 3")


def test_a_command_of_the_users_own_joins_the_chat(server, tmp_path):
    (tmp_path / "here.txt").touch()
    with Terminal(server, cwd=tmp_path, OWN_VARIABLE="mine") as terminal:
        terminal.ready().enter("!ls; echo $OWN_VARIABLE; exit 3")  # The server's agent would have to ask.
        terminal.shows("you $ ls; echo $OWN_VARIABLE; exit 3\n  │ here.txt\n  │ mine\n  ✗ Exit code 3.")
        terminal.idle()
        terminal.enter(f"!echo $$ > pid; {wait_for_file('never')}")
        terminal.shows("  │ now waiting")
        terminal.enter("too early")
        terminal.shows("Your command is still running", "───\n› too early")
        terminal.type(ESCAPE)
        terminal.shows("The user stopped it.")
        terminal.idle()
        assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
        terminal.type(ENTER)
        terminal.shows("You said: too early")
        terminal.idle()
        assert terminal.text.count("you $ ls") == 1
    messages = server("chat", "show", "last")["messages"]
    assert [it["role"] for it in messages] == ["notice", "notice", "user", "assistant"]
    assert "  here.txt\n  mine\n" in messages[0]["text"]


def test_a_narrower_window_leaves_no_rule_behind(laptop):
    with Terminal(laptop) as terminal:
        terminal.ready().type("a draft that is longer than the window will be")
        terminal.shows("window will be\n───", "scripted")
        terminal.resize(30)
        terminal.shows(f"{'─' * 30}\n› a draft that is longer than\n  the window will be\n{'─' * 30}\n")
        assert terminal.text.count("─") == 60
        assert "Ctrl-D leaves" in terminal.text.replace("\n", "")  # Nor is anything above the foot erased.


def test_continue_prefers_this_folder_and_local_stays_local(laptop, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        assert (
            laptop.spawn("ask", f"in the {name}", cwd=tmp_path / name, stdout=subprocess.DEVNULL).wait() == 0
        )
    with Terminal(laptop, "-c", cwd=tmp_path / "first") as terminal:
        terminal.shows("You said: in the first")
        terminal.enter("/fork local")
        terminal.shows("laptop · local · first")
        terminal.enter("/new")
        terminal.shows("This is a new local chat.")
        terminal.enter("private")
        terminal.shows("You said: private")
    made = laptop("chat", "list")[:2]
    assert [it["local"] for it in made] == [True, True]
    for chat in made:
        laptop("chat", "delete", chat["chat_id"])
    with Terminal(laptop, "-c", cwd=tmp_path) as terminal:
        terminal.shows("This folder has no chat yet", "You said: in the second")
    assert laptop.run("--local", "-c").status == 2


def test_each_device_has_a_live_line_and_a_job_that_ends_is_shown(laptop, server):
    run_on = ["run_on", {"devices": ["laptop", "server"], "command": wait_for_file("spread")}]
    quiet = shell(wait_for_file("quiet"), background=True)
    waking = shell(wait_for_file("waking"), background=True, wake=True)
    with Terminal(laptop) as terminal:
        terminal.ready().enter(script(run_on, quiet, waking, "Started."))
        terminal.shows("… laptop  now waiting\n  ? server  waits for an answer", "Allow it?")
        terminal.enter("y")
        (laptop.workspace / "spread").touch()
        terminal.shows("✓ laptop", "… server  now waiting", "1 of 2 done")
        (server.workspace / "spread").touch()
        terminal.shows("[laptop, server] completed", "laptop\n  Started.")
        terminal.idle()
        assert "✓ laptop" not in terminal.text
        (laptop.workspace / "quiet").touch()
        terminal.shows("note: Background task")
        (laptop.workspace / "waking").touch()
        terminal.until(lambda: terminal.text.count("laptop\n  Started.") == 2)
        assert terminal.text.count("note: Background task") == 2


def test_plain_output_has_a_line_for_each_child(laptop, server):
    tasks = [
        {"device": "laptop", "prompt": script(shell(wait_for_file("child")), "Late.")},
        {"device": "server", "prompt": "quick"},
    ]
    message = script(["delegate", {"tasks": tasks}], "Both answered.")
    with Terminal(laptop, "ask", message) as terminal:
        terminal.shows("\n  … laptop  ", "\n  ✓ server  ")
        (laptop.workspace / "child").touch()
        assert terminal.ended() == 0
        assert "✓" not in terminal.text and "[laptop] completed.\n  │ Late." in terminal.text
    logged = laptop.says("chat", "send", laptop.new_chat(), message)
    assert logged.count("✓ laptop") == logged.count("✓ server") == 1
