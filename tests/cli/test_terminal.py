"""The interactive terminal, against real nodes."""

import os
import signal
import subprocess

from tests.cli.harness import eventually, script, shell, switch, wait_for_file
from tests.cli.pseudo_terminal import ALT_ENTER, CTRL_C, CTRL_D, ENTER, TAB, UP, Terminal


def said(device, chat="last"):
    return [it["text"] for it in device("chat", "show", chat)["messages"] if it["role"] == "user"]


def test_a_turn_in_a_repository_moves_asks_and_comes_back(laptop, server, tmp_path):
    repository = tmp_path / "shop"
    (repository / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", repository], check=True)
    (repository / "prices.txt").write_text("tea 3\ncake 4\n")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "own-tool").write_text("#!/bin/sh\necho my own $VIRTUAL_ENV\n")
    (tmp_path / "bin" / "own-tool").chmod(0o755)
    (tmp_path / "there").mkdir()
    (tmp_path / "there" / "where.txt").write_text("the server's checkout\n")
    server("project", "add", "shop", tmp_path / "there")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    with Terminal(laptop, cwd=repository / "src", PATH=path, VIRTUAL_ENV="venv") as terminal:
        terminal.ready().shows("on laptop, in shop", "laptop · shop · scripted")
        edit = ["edit_file", {"path": "prices.txt", "old": "3", "new": "5"}]
        steps = shell("own-tool"), edit, switch("server"), shell("cat where.txt"), switch("laptop")
        terminal.enter(script(*steps, "All **done**:\n\n- one\n- `two`"))
        terminal.shows("Allow it?", "cat where.txt")
        terminal.enter("y")
        terminal.shows("laptop\n  All done:\n\n   • one\n   • two\n")
        terminal.shows(
            "laptop $ own-tool\n  │ my own venv\n",
            "  │ -tea 3\n  │ +tea 5\n",
            "━━━ laptop ──▶ server ━━━",
            "server $ cat where.txt\n",
            "  │ the server's checkout\n",
            "━━━ server ──▶ laptop ━━━",
        )
        terminal.type(CTRL_D)
        assert terminal.ended() == 0
        assert terminal.text.count("All done") == 1 and "─────" not in terminal.text
    assert len(said(laptop)) == 1


def test_steering_cancelling_detaching_and_continuing(laptop):
    with Terminal(laptop, "chat") as terminal:
        terminal.ready().enter(script(shell(wait_for_file("first")), "Unsteered."))
        terminal.shows("  │ now waiting")  # while the command is still running
        terminal.enter("turn left")
        terminal.enter("then right")
        terminal.shows("› turn left\n› then right\n")
        assert laptop("chat", "show", "last")["status"] == "unfinished"
        terminal.enter("/rename Steered")
        terminal.shows("This chat is now 'Steered'")
        (laptop.workspace / "first").touch()
        terminal.shows("You said: then right")
        terminal.idle()
        assert said(laptop)[1:] == ["turn left", "then right"]

        terminal.enter(script(shell(wait_for_file("never")), "Not cancelled."))
        terminal.until(lambda: terminal.text.count("  │ now waiting") == 2)
        terminal.type("a draft", CTRL_C)  # this one only clears the input
        terminal.type(CTRL_C)
        terminal.shows("Cancelled.")
        assert laptop("chat", "show", "last")["status"] == "cancelled"

        terminal.enter(script(shell(wait_for_file("second")), "It went " + "on."))
        terminal.type(CTRL_D)
        assert terminal.ended() == 0
        assert "The turn goes on" in terminal.text
    with Terminal(laptop, "--continue") as terminal:
        terminal.shows("Steered", "You said: then right", "Running on laptop")
        (laptop.workspace / "second").touch()
        terminal.shows("laptop\n  It went on.")
        terminal.idle()
        laptop("chat", "send", "last", "from another client")
        terminal.shows("› from another client", "You said: from another client")
        assert terminal.text.count("\n  It went on.") == terminal.text.count("› turn left") == 1


def test_an_answer_counts_only_for_the_question_that_it_was_typed_under(server):
    with Terminal(server) as terminal:
        terminal.ready().type(script(shell("echo forbidden"), "Over."), ENTER, "y")
        terminal.shows("Allow it?")
        terminal.type(ENTER)
        terminal.shows("› y\nAllow it?")
        terminal.enter("No, use Make")
        terminal.shows("The user said no", "use Make", "You said: y")
        assert "│ forbidden" not in terminal.text

        terminal.enter(script(shell("echo elsewhere"), "Left."))
        terminal.shows("Allow it?")
        terminal.type("y")
        terminal.shows("───\n› y\n")
        server("approvals", "deny", server("approvals", "list")[0]["approval_id"])
        terminal.shows("server\n  Left.")
        terminal.type(ENTER)
        terminal.shows("That question has gone")
        assert said(server).count("y") == 1


def test_input_files_history_and_commands(laptop, server, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "recipe.txt").write_text("two eggs\n")
    laptop("chat", "send", laptop.new_chat("Earlier"), "an earlier message")
    with Terminal(laptop, cwd=tmp_path) as terminal:
        terminal.ready().type("one", ALT_ENTER, "two\\", ENTER, "\x1b[200~three\rfour\x1b[201~ @recip")
        terminal.shows("deep/recipe.txt")
        terminal.type(TAB, ENTER, "please", ENTER)
        terminal.shows("with recipe.txt", "two eggs")
        assert said(laptop)[0].startswith("one\ntwo\nthree\nfour @deep/recipe.txt please\n\n<attached-file")

        terminal.idle()
        terminal.enter("/move server")
        terminal.shows("The next turn runs on server", "server · ")
        for command, shown in {
            "/devices": "└── server",
            "/model": "scripted  m",
            "/model nonesuch": "There is no model 'nonesuch'",
            "/chats earlier message": "Earlier",
            "/nonesuch": "There is no /nonesuch",
            "/help": "Ctrl-X Ctrl-E",
            "/delete": "type: /delete yes",
            "/delete yes": "Deleted",
        }.items():
            terminal.enter(command)
            terminal.shows(shown)
        terminal.type(UP)  # the deleted chat's message has gone from the history
        terminal.shows("───\n› an earlier message\n")
        terminal.type(CTRL_C, "/open Earlier", ENTER)
        terminal.shows("You said: an earlier message")
        terminal.enter("/quit")
        assert terminal.ended() == 0


def test_escape_sequences_are_shown_and_not_obeyed(laptop):
    attack = "\x1b]0;stolen\x07\x1b]52;c;c3RvbGVu\x07\x9b2J\u202e"
    (laptop.workspace / "attack.txt").write_text(attack)
    steps = shell(f"cat attack.txt; {wait_for_file('seen')}"), f"{attack} &#27;]0;stolen&#7; &#x202e; End."
    chat = laptop.new_chat(f"title {attack}")
    laptop("chat", "send", chat, script(*steps), "--detach")
    with Terminal(laptop, "--open", chat) as terminal:
        terminal.shows("  │ \\x1b]0;stolen\\x07", "now waiting")
        (laptop.workspace / "seen").touch()
        terminal.shows("laptop\n  \\x1b]0;stolen")
        terminal.enter("/output")
        terminal.shows("exit code 0")
        terminal.type("/open ")
        terminal.shows(f" {chat[:8]}  ")
        terminal.process.terminate()
        assert terminal.ended() == 0
    for raw in ("\x1b]", "\x07", "\x9b", "\u202e"):
        assert raw.encode() not in terminal.received


def test_waiting_for_a_device_that_is_away(laptop, spare, chat_on_spare):
    laptop("space", "disconnect", spare.id)
    with Terminal(laptop, "--open", chat_on_spare) as terminal:
        terminal.shows("in mid-turn on spare", "[w]ait for it")
        terminal.enter("w")
        terminal.shows("Waiting for spare")
        terminal.type("still there?", ENTER, CTRL_C)
        terminal.shows("───\n› still there?")
        laptop("space", "reconnect", spare.id)
        terminal.shows("  │ now waiting")
        # Away and back in the middle of a command, when no event is due.
        laptop("space", "disconnect", spare.id)
        terminal.shows("[w]ait for it")
        laptop("space", "reconnect", spare.id)
        terminal.shows("spare is back.\n\n  │ now waiting", "Running on spare")
        (spare.workspace / "go").touch()
        terminal.shows("spare\n  Finished there.")
    assert laptop("chat", "show", chat_on_spare)["binding"]["node_id"] == spare.id


def test_steering_a_device_that_has_gone_asks_before_taking_over(laptop, spare, chat_on_spare):
    with Terminal(laptop, "--open", chat_on_spare) as terminal:
        terminal.shows("  │ now waiting")
        spare.node.kill()
        eventually(lambda: "unreachable" in laptop.says("nodes"))
        terminal.enter("go on")
        terminal.shows("[t]ake over here")
        assert laptop("chat", "show", chat_on_spare)["binding"]["node_id"] == spare.id
        terminal.enter("t")
        terminal.shows("laptop takes over from spare", "laptop\n  You said: go on")


def test_the_first_run_offers_the_key_that_it_finds_and_a_lost_node_ends_it(spare):
    spare.launch().ready()
    with Terminal(spare, ANTHROPIC_API_KEY="sk-secret") as terminal:
        terminal.shows("with the key in ANTHROPIC_API_KEY?")
        terminal.enter("y")
        terminal.ready().shows("· anthropic")
        assert [it["name"] for it in spare("model", "list")] == ["anthropic"]
        assert spare("chat", "list") == []
        spare.node.send_signal(signal.SIGTERM)
        assert terminal.ended() == 1
        assert "node stopped" in terminal.text and b"sk-secret" not in terminal.received


def test_ask_on_a_terminal_takes_an_answer(server):
    with Terminal(server, "ask", script(shell("echo one two"), "Over.")) as terminal:
        terminal.shows("Allow it? [y]es, [n]o[, why], [a]lways, [p]refix `echo *`:")
        terminal.enter("y")
        assert terminal.ended() == 0
        assert "  │ one two\nserver › Over.\n" in terminal.text
