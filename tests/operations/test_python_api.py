import os
import subprocess
import sys
from pathlib import Path

import pytest

import operit
from tests.cli.harness import script, shell, switch, wait_for_file

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(device, name, *arguments, typed=""):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, env=os.environ | device.env, input=typed, text=True, timeout=60)


def test_the_examples(laptop, server):
    text = script(switch("server"), shell("echo > approved"), "It is there.")
    printed = run_example(laptop, "ask.py", text, typed="y\n")
    assert "[laptop] switch_core" in printed
    assert printed.endswith("It is there.\n[server] completed\n")
    assert (server.workspace / "approved").exists()

    report = run_example(laptop, "report.py").splitlines()
    assert [line.rpartition(" ")[0] for line in report] == [
        f"{name}: reachable, tool calls:" for name in ("laptop", "server")
    ]
    assert not any(line.endswith(" 0") for line in report)


async def test_a_turn_is_left_found_again_cancelled_and_resumed(laptop):
    async with operit.connect("default", home=laptop.home) as node:
        chat = await node.new_chat("From Python")
        async with node.send(chat.chat_id, script(shell(wait_for_file("never")), "Resumed.")) as events:
            started = await anext(events)
        async with node.attach("From Python", after=started.cursor) as events:
            assert (await anext(events)).name == "run_shell"
            with pytest.raises(operit.OperitError) as refusal:
                async with node.send(chat.chat_id, "Me too") as refused:
                    await anext(refused)
            assert refusal.value.code == "CHAT_BUSY"
            assert await node.approvals() == []
            assert await node.cancel(chat.chat_id)
            assert [event async for event in events][-1].status == "cancelled"
        async with node.resume(chat.chat_id) as events:
            assert "".join([event.text async for event in events if event.event == "text"]) == "Resumed."
        assert (await node.messages(chat.chat_id))[-1].message.text == "Resumed."
        assert [found.chat_id for found in await node.chats("from python")] == [chat.chat_id]


async def test_the_callers_own_error_comes_out_as_itself(laptop):
    with pytest.raises(KeyError):
        async with operit.connect("default", home=laptop.home):
            raise KeyError


async def test_an_identity_with_no_node(laptop):
    with pytest.raises(operit.OperitError) as refusal:
        async with operit.connect(identity="work", home=laptop.home):
            pass
    assert refusal.value.code == "NODE_NOT_RUNNING"


def test_every_public_name_loads_and_is_documented():
    page = (EXAMPLES.parent / "docs" / "python-api.md").read_text(encoding="utf-8")
    methods = [name for name in vars(operit.Node) if not name.startswith("_")]
    assert all(getattr(operit, name) for name in operit.__all__)
    assert [name for name in [*operit.__all__, *methods] if f"`{name}" not in page] == []
    assert not hasattr(operit, "no_such_name")
