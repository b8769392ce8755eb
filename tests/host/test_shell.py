import re
import sys
import time
import tracemalloc
from types import SimpleNamespace

import pytest
import trio

from operit.agent.history import result_of
from operit.agent.loop import check_progress
from operit.agent.remit import Remit
from operit.api.messages import Message, ToolCall
from operit.api.settings import Agent
from operit.host.platform import processes
from operit.host.tasks import output
from operit.host.tools.shell import (
    ReadTask,
    StopTask,
    WaitTask,
    read_task,
    stop_task,
    wait_task,
    without_task_id,
)
from operit.link.errors import OperitError
from tests.support.journals import full_disk, is_running, open_device

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")


async def test_a_command_gives_its_output_and_status_and_is_audited(tmp_path):
    async with open_device(tmp_path) as device:
        result = await device.shell("cat; pwd -P; echo $HOME >&2; exit 3")
        task = await device.last_task()
        records = [each.payload for each in await device.journals.audit.query(type="task_state_changed")]
    assert not result.ok
    assert result.output == f"{tmp_path.resolve()}\n{tmp_path}\n[Task {task.task_id}: failed, exit code 3.]"
    assert [record["result"] for record in records] == ["pending", "running", "failed"]
    assert {(r["origin_node_id"], r["previous_hop"], r["trace_id"]) for r in records} == {
        ("origin", "relay", "turn")
    }


async def test_two_runs_differ_only_in_their_task_unless_their_output_does(tmp_path):
    async with open_device(tmp_path) as device:
        for command, kinds in (("printf same", 1), ("seq 9999; false", 1), ("echo x >> n; cat n", 2)):
            results = [(await device.shell(command)).output for _ in range(2)]
            assert len(set(map(without_task_id, results))) == kinds


async def test_a_character_split_across_reads_survives(tmp_path):
    async with open_device(tmp_path) as device:
        command = r"printf 'a\345\210'; until [ -e go ]; do sleep 0.01; done; printf '\207\377\345'"
        task = await device.background(command)
        assert await device.output(task, until="a") == "a"
        (tmp_path / "go").touch()
        assert await device.output(task) == "a切\ufffd\ufffd"


async def test_a_flood_is_bounded_in_memory_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "LOG_BYTES", 2**19)
    async with open_device(tmp_path) as device:
        tracemalloc.start()
        result = await device.shell("echo first; yes | head -c 50000000; echo last")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        task = await device.last_task()
        logged = await device.output(task)
    assert peak < 10 * 2**20
    assert device.tasks.logs.log(task).size() < 2**20
    assert result.ok and len(result.output) < 13_000
    assert re.match(r"first\ny\n.*read_task.*\nlast\n\[Task", result.output, re.DOTALL)
    kept = re.sub(r"\n\[.*\]\n", "", logged)
    assert kept.startswith("first\n") and kept.endswith("last\n")
    assert f"[{50_000_011 - len(kept)} characters were left out]" in logged


async def test_the_model_can_page_through_all_that_was_left_out(tmp_path):
    async with open_device(tmp_path) as device:
        assert "left out" in (await device.shell("seq 20000")).output
        task_id, offset, pages = device.notes[-1].task_id, [0], []
        while offset:
            page = await device.call(read_task, ReadTask(task_id[:8], int(offset[0])))
            pages.append(re.sub(r"\[Task .*", "", page))
            offset = re.findall(r"from offset (\d+)", page)
    assert max(map(len, pages)) < 17_000
    assert "".join(pages).replace("\n", "") == "".join(str(n + 1) for n in range(20000))


async def test_a_child_that_holds_the_pipe_hangs_nothing(tmp_path):
    async with open_device(tmp_path) as device:
        result = await device.shell("sleep 300 & echo $!")
        assert result.ok and "left behind" in result.output
        assert not is_running(int(result.output.split()[0]))


async def test_a_timeout_ends_the_command(tmp_path):
    async with open_device(tmp_path) as device:
        result = await device.shell("sleep 300; touch next", timeout=0.1)
    assert not result.ok and "timed out after 0.1 s" in result.output
    assert not (tmp_path / "next").exists()


async def test_a_command_that_ended_during_a_suspension_did_not_time_out(tmp_path, mock_clock):
    async with open_device(tmp_path) as device:
        await device.shell("echo $$; until [ -e go ]; do sleep 0.01; done", background=True, timeout=5)
        task = await device.last_task()
        mock_clock.rate = 1
        pid = int(await device.output(task, until="\n"))
        (tmp_path / "go").touch()
        while is_running(pid):  # No task runs meanwhile, as in a stopped process.
            time.sleep(0.01)
        mock_clock.jump(10)
        assert (await device.tasks.wait(task)).state == "completed"


async def test_redraws_push_nothing_out_of_what_the_model_gets(tmp_path):
    bar = r"printf '\r\033[K\033[1mpacking\033[0m %d' $(seq 9000); echo"
    async with open_device(tmp_path) as device:
        ran = await device.shell(f"{bar}; echo warning; {bar}")
        task = await device.last_task()
        waited = await device.call(wait_task, WaitTask(task.task_id))
        read = await device.call(read_task, ReadTask(task.task_id))
        assert "\x1b[0m 4500\r" in await device.output(task)
    for text in (ran.output, waited.output, read):
        assert text.startswith("packing 9000\nwarning\npacking 9000\n[Task")


async def test_nothing_waits_for_a_person(tmp_path):
    (waits := tmp_path / "waits").write_text("#!/bin/sh\ntouch ~/opened\n")
    waits.chmod(0o755)
    settings = ("core.editor", "sequence.editor", "core.askPass")
    setup = ["git init -q", "git config user.name t", "git config user.email t@example.invalid"]
    setup += [f"git config {name} {waits}" for name in settings]
    async with open_device(tmp_path) as device:
        device.environment |= dict.fromkeys(("EDITOR", "VISUAL", "PAGER", "SSH_ASKPASS"), str(waits))
        assert (await device.shell(" && ".join([*setup, "git add waits", "git commit -qm first"]))).ok
        for command in ("git commit --amend", "git rebase -i --root"):
            result = await device.shell(command)
            assert result.ok and "no editor" in result.output
        assert (await device.shell("echo a | $PAGER")).output.startswith("a\n")
        assert not (await device.shell("$EDITOR a || $VISUAL a")).ok
        asked = await device.shell(
            "echo url=https://example.invalid | git -c credential.helper= credential fill"
        )
    assert "prompts disabled" in asked.output and not (tmp_path / "opened").exists()


async def test_stopping_ends_the_whole_tree_however_stubborn(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.5)
    (tmp_path / "leave.py").write_text(
        "import os, time\nos.setsid()\nprint(os.getpid(), 'ready', flush=True)\ntime.sleep(300)"
    )
    async with open_device(tmp_path) as device:
        command = f"echo $$; (trap '' TERM; sleep 300 & echo $!; '{sys.executable}' leave.py & wait) & wait"
        task = await device.background(command)
        pids = list(map(int, re.findall(r"\d+", await device.output(task, until="ready"))))
        assert list(map(is_running, pids)) == [True] * 3
        assert "killed" in await device.call(stop_task, StopTask(task.task_id))
        assert list(map(is_running, pids)) == [False] * 3


async def test_a_foreground_command_dies_with_its_caller(tmp_path):
    async with open_device(tmp_path) as device:
        async with trio.open_nursery() as caller:
            caller.start_soon(device.shell, "echo $$; sleep 300")
            while not device.notes:
                await trio.sleep(0.01)
            task = await device.last_task()
            pid = int(await device.output(task, until="\n"))
            caller.cancel_scope.cancel()
        assert (await device.tasks.wait(task)).state == "killed"
        assert not is_running(pid)


async def test_quiet_waits_are_a_loop_only_once_the_task_has_ended(tmp_path):
    def five_times(result):
        asked = Message("assistant", "", calls=(ToolCall("call", "wait_task", "{}"),))
        messages = [asked, result_of(asked.calls[0], result.ok, result.output)] * 5
        return [SimpleNamespace(started=None, message=message) for message in messages]

    remit = Remit(Agent(""), steps=100)
    async with open_device(tmp_path) as device:
        task = await device.background("until [ -e go ]; do sleep 0.01; done")
        check_progress(five_times(await device.call(wait_task, WaitTask(task.task_id, 0.01))), remit)
        (tmp_path / "go").touch()
        ended = five_times(await device.call(wait_task, WaitTask(task.task_id)))
    with pytest.raises(OperitError, match="5 times"):
        check_progress(ended, remit)


async def test_waiting_gives_up_without_ending_the_task(tmp_path):
    async with open_device(tmp_path) as device:
        task = await device.background("until [ -e go ]; do sleep 0.01; done; echo done")
        assert "running" in (await device.call(wait_task, WaitTask(task.task_id, 0.01))).output
        (tmp_path / "go").touch()
        result = await device.call(wait_task, WaitTask(task.task_id))
    assert result.ok and result.output == f"done\n[Task {task.task_id}: completed, exit code 0.]"


@pytest.mark.parametrize(
    ("tool", "arguments"), [(read_task, ReadTask), (wait_task, WaitTask), (stop_task, StopTask)]
)
async def test_another_chats_task_is_out_of_reach(tmp_path, tool, arguments):
    async with open_device(tmp_path) as device:
        task = await device.background("sleep 300")
        with pytest.raises(OperitError, match="no task"):
            await device.call(tool, arguments(task.task_id), "other")
        assert (await device.last_task()).state == "running"


async def test_a_command_that_cannot_start_says_why(tmp_path):
    async with open_device(tmp_path) as device:
        result = await device.shell("echo \0")
        assert not result.ok and "null byte" in result.output
        with pytest.raises(OperitError, match="Put it in a file"):
            await device.shell("x" * 200_000)


async def test_a_disk_that_fills_spares_a_running_command_and_refuses_a_new_one(tmp_path):
    async with open_device(tmp_path) as device:
        task = await device.background("until [ -e go ]; do sleep 0.01; done; echo done")
        with full_disk(room=10):
            (tmp_path / "go").touch()
            finished = await device.call(wait_task, WaitTask(task.task_id))
            refused = await device.shell("touch ran")
        assert (await device.tasks.find(task.task_id)).state == "completed"
    assert finished.ok and finished.output.startswith("done\n") and "is full" in finished.output
    assert not refused.ok and "is full" in refused.output
    assert not (tmp_path / "ran").exists()
