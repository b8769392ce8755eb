"""Local chats and projects from the command line, against real nodes."""

import json

from tests.cli.harness import eventually


def test_it_is_marked_and_its_export_stays_local_unless_shared(laptop, server):
    chat = laptop("chat", "new", "--local", "--title", "Private notes")["chat_id"]
    laptop("chat", "send", "last", "Hello")
    for view in ("list",), ("search", "Private"), ("show", chat):
        assert "[local] Private notes" in laptop.says("chat", *view)
    export = laptop.says("chat", "export", chat)
    assert json.loads(export)["operit"]["version"] == 2  # which release 0.1.0 refuses

    assert server("chat", "import", "-", stdin=export)[0]["chat_id"] == chat
    assert server("chat", "show", chat)["local"]
    (shared,) = server("chat", "import", "--shared", "-", stdin=export)

    assert shared["chat_id"][:8] != chat[:8]
    eventually(lambda: laptop.run("chat", "show", shared["chat_id"]).status == 0)
    assert not laptop("chat", "show", shared["chat_id"])["local"]
    assert not laptop("chat", "fork", chat, "--shared")["local"]
    assert laptop.refuses("chat", "new", "--local", "--device", "server") == "LOCAL_ONLY"


def test_asking_anywhere_in_a_local_project_makes_a_local_chat(laptop, tmp_path, monkeypatch):
    (inner := tmp_path / "notes" / "inner").mkdir(parents=True)
    assert laptop("project", "add", "private", inner.parent, "--local")["local"]
    assert laptop("project", "add", "private", inner.parent)["local"]
    assert "[local] private" in laptop.says("project", "list")

    for folder, flags in (inner, []), (tmp_path, ["--local"]):
        monkeypatch.chdir(folder)
        assert laptop("chat", "show", laptop("ask", "Hello", *flags)["chat_id"])["local"]
