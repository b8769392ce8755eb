"""When mode `auto` encloses a command and when it asks, however the command is started."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
import pytest
import trio

from operit.api.local_chats import id_as
from operit.api.tasks import Task
from operit.host.platform import bubblewrap
from operit.host.sandbox import finder, scratch
from operit.journal.tasks import Launch, TaskRecord
from operit.link.codec import decode, encode
from operit.link.errors import OperitError
from tests.support.device import git, open_device, plant
from tests.support.sandbox import needs_sandbox

ESCAPE = "touch ~/escaped; false"
IDENTITY = "-c user.name=Test -c user.email=test@example.invalid"


@pytest.fixture
async def auto(tmp_path):
    async with open_device(tmp_path, "auto") as device:
        yield device


def has_escaped(device):
    path = device.folder / "home/escaped"
    found = path.exists()
    path.unlink(missing_ok=True)
    return found


async def last_task(device):
    return await device.host.tasks.wait((await device.host.tasks.latest(10))[-1])


async def retried(device, task):
    tasks = device.host.tasks
    return await tasks.wait(await tasks.retry(task, "server", None))


async def question_about(device, **arguments):
    async with device.asking("run_shell", **{"command": "echo ran"} | arguments) as (question, results):
        await device.answer(question)
    return question.summary, results[0].output


async def test_older_code_reads_auto_as_ask(auto):
    class Released(msgspec.Struct):
        mode: str

    assert decode(encode(auto.host.permissions.policy), Released).mode == "ask"
    await auto.host.permissions.set_mode("read-only")
    assert not auto.host.permissions.policy.auto


async def test_without_bubblewrap_it_asks_and_says_why(auto, monkeypatch):
    monkeypatch.setattr(bubblewrap.shutil, "which", lambda name, path=None: None)
    why = "apt install bubblewrap" if sys.platform == "linux" else "only on Linux"
    assert all(why in text for text in await question_about(auto))


def plant_bubblewrap(folder, monkeypatch):
    """One that fails, at the head of the PATH. Returns the file that it makes when it is run."""
    plant(folder, {"bwrap": f"#!/bin/sh\ntouch {folder}/tried; echo no namespaces >&2; exit 1\n"})
    (folder / "bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder / "tried"


@needs_sandbox
async def test_with_a_bubblewrap_that_fails_it_asks_whatever_the_rules(auto, monkeypatch):
    plant_bubblewrap(auto.folder / "bin", monkeypatch)
    await auto.host.permissions.add_rule("allow", "echo")
    assert all("bin/bwrap, does not work here (no namespaces)" in text for text in await question_about(auto))


@needs_sandbox
async def test_a_bubblewrap_that_a_command_could_have_written_is_never_run(auto, monkeypatch):
    tried = plant_bubblewrap(auto.folder / "shop/.venv/bin", monkeypatch)
    await auto.host.projects.add("shop", str(auto.folder / "shop"))
    assert await auto.host.sandbox.problem() == "" and not tried.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="there is no sandbox to suggest")
async def test_the_first_question_about_a_command_mentions_auto(auto):
    await auto.host.permissions.set_mode("ask")
    assert ["mode auto" in (await question_about(auto))[0] for _ in range(2)] == [True, False]


def test_the_devices_of_a_gpu_are_passed_on(tmp_path):
    plant(tmp_path, dict.fromkeys(("nvidia0", "nvidia-uvm", "dri/renderD128", "kfd", "sda", "mem"), ""))
    found = bubblewrap.gpu_devices(str(tmp_path))
    assert list(map(os.path.basename, found)) == ["dri", "kfd", "nvidia-uvm", "nvidia0"]


def test_scratch_that_was_not_used_for_a_week_is_removed(tmp_path):
    own = scratch.Scratch(tmp_path)
    old, new = own.temporary("old"), own.temporary("new")
    plant(old, {"module/file": ""})
    (old / "module").chmod(0o500)
    os.utime(old, (0, 0))
    own.prune()
    assert list(tmp_path.iterdir()) == [new]


def test_a_sandbox_that_was_put_up_too_late_leaves_no_folder_of_a_deleted_chat(tmp_path):
    own = scratch.Scratch(tmp_path)
    other = own.temporary("other")
    own.forget_chat("deleted")
    own.temporary("deleted")
    assert list(tmp_path.iterdir()) == [other]


@needs_sandbox
async def test_deep_folders_and_long_chains_of_links_take_nothing_down(auto):
    git(auto.workspace, "init", "-q")
    for number in range(1200):
        (auto.workspace / f"link{number}").symlink_to(f"link{number + 1}")
    deep = "mkdir -p /tmp/$(printf 'a/%.0s' $(seq 1200))"
    nested = "mkdir -p x/.git && ln -s ../../link0 x/.git/config && echo .. > .git/commondir"
    assert "removed '.git/commondir'" in await auto.ok("run_shell", command=f"{deep} && {nested}")
    chat = (await last_task(auto)).chat_id
    temporary = Path((await auto.host.sandbox.enclose(chat, auto.workspace)).walls.writable["/tmp"])
    await auto.host.tasks.forget_chat(chat)
    assert not temporary.exists()


@needs_sandbox
async def test_a_local_project_is_hidden_from_the_commands_of_shared_chats(auto):
    plant(auto.folder, {"home/taxes/return": "dear diary"})
    await auto.host.projects.add("taxes", str(auto.folder / "home/taxes"), local=True)
    output = await auto.fails("run_shell", command="cat ~/taxes/return")
    assert "dear diary" not in output and "local projects" in output
    enclosure = await auto.host.sandbox.enclose(id_as("0" * 24, local=True), auto.workspace)
    assert str(auto.folder / "home/taxes") not in enclosure.walls.closed


@needs_sandbox
async def test_git_status_is_not_run_where_it_cannot_be_enclosed(auto, monkeypatch):
    git(auto.workspace, "init", "-q")
    assert "clean" in await auto.host.projects.checkout(None)
    monkeypatch.setattr(finder, "MAX_WORKSPACE_FOLDERS", 1)
    assert "commit unknown" in await auto.host.projects.checkout(None)


@needs_sandbox
async def test_it_asks_where_the_workspace_holds_home_or_is_too_large(auto, monkeypatch):
    plant(auto.workspace, {"a/b/c/file": ""})
    monkeypatch.setattr(finder, "MAX_WORKSPACE_FOLDERS", 3)
    assert "too many folders" in (await question_about(auto))[0]
    monkeypatch.setenv("HOME", str(auto.workspace / "a"))
    assert "holds the home folder" in (await question_about(auto))[0]


@needs_sandbox
async def test_leaving_asks_and_deny_rules_hold_on_both_sides(auto):
    summary, output = await question_about(auto, command=ESCAPE, unsandboxed=True)
    assert "outside the sandbox" in summary and "outside the sandbox" in output and has_escaped(auto)
    await retried(auto, await last_task(auto))
    assert has_escaped(auto)
    await auto.host.permissions.add_rule("deny", "touch")
    for unsandboxed in (False, True):
        assert "denies" in await auto.fails("run_shell", command="touch x", unsandboxed=unsandboxed)


@pytest.mark.parametrize("how", ["exact", "prefix", "unsandboxed(echo *)", "unsandboxed(*)"])
async def test_only_a_rule_that_names_the_way_out_spares_the_question(auto, how):
    permissions = auto.host.permissions
    for rule in ("run_shell", "echo", "run_shell(echo ran)"):
        await permissions.add_rule("allow", rule)
    async with auto.asking("run_shell", command="echo ran", unsandboxed=True) as (question, _):
        await auto.answer(question, always="(" not in how, prefix=how == "prefix")
    if "(" in how:
        await permissions.add_rule("allow", how)
    await auto.ok("run_shell", command="echo ran" if how == "exact" else "echo more", unsandboxed=True)


@needs_sandbox
async def test_denying_the_way_out_leaves_the_sandbox_open(auto):
    await auto.host.permissions.add_rule("deny", "unsandboxed")
    assert "denies" in await auto.fails("run_shell", command="true", unsandboxed=True)
    await auto.fails("run_shell", command=ESCAPE)
    assert "It ran in the sandbox" in (await retried(auto, await last_task(auto))).reason


@needs_sandbox
async def test_an_allowed_command_a_background_task_and_a_retry_are_enclosed(auto, monkeypatch):
    await auto.host.permissions.add_rule("allow", "run_shell")
    await auto.run("run_shell", command=ESCAPE, background=True)
    task = await last_task(auto)
    assert "It ran in the sandbox" in task.reason
    await auto.host.permissions.set_mode("ask")
    assert "It ran in the sandbox" in (await retried(auto, task)).reason and not has_escaped(auto)

    await auto.run("run_shell", command=ESCAPE)
    assert has_escaped(auto)
    task = await last_task(auto)
    await auto.host.permissions.set_mode("auto")
    await retried(auto, task)
    monkeypatch.setenv("HOME", str(auto.workspace))
    with pytest.raises(OperitError, match="holds the home folder"):
        await retried(auto, task)
    assert not has_escaped(auto)


@needs_sandbox
async def test_a_granted_folder_can_be_written(auto):
    out = auto.folder / "home/out"
    plant(out, {".env": "made-up-key"})
    await auto.host.permissions.set_writable(await auto.host.sandbox.checked_writable(str(out)), True)
    assert "made-up" not in await auto.ok("run_shell", command="touch ~/out/built; cat ~/out/.e$(echo nv)")
    assert (out / "built").exists()
    for folder in (auto.folder / "home", auto.runtime):
        with pytest.raises(OperitError, match="could leave the sandbox"):
            await auto.host.sandbox.checked_writable(str(folder))


@needs_sandbox
async def test_stopping_is_graceful_and_nothing_outlives_a_command(auto):
    polite = "trap 'echo tidy > ended; exit' TERM; touch begun; while :; do sleep 0.02; done"
    await auto.ok("run_shell", command=polite, background=True)
    while not (auto.workspace / "begun").exists():
        await trio.sleep(0.01)
    await auto.ok("stop_task", task_id=(await auto.host.tasks.latest(1))[0].task_id)
    assert (auto.workspace / "ended").exists()
    daemon = "(setsid flock held sh -c 'touch up; sleep 60' >/dev/null 2>&1 &); until [ -e up ]; do :; done"
    assert "left behind were ended" in await auto.ok("run_shell", command=daemon)
    await auto.ok("run_shell", command="flock -n held true")


@needs_sandbox
async def test_a_redirection_of_git_is_also_removed_after_a_crash(auto):
    git(auto.workspace, "init", "-q")
    plant(auto.workspace, {".git/commondir": "../planted"})
    task = Task("lost", "pending", "true", "chat1", 1.0)
    launch = Launch(str(auto.workspace), None, None, "server", None, sandbox="inside")
    await auto.journals.tasks.append_state(TaskRecord(task, launch))
    async with open_device(auto.folder):
        assert not (auto.workspace / ".git/commondir").exists()


@needs_sandbox
@pytest.mark.parametrize(
    ("needs", "command"),
    [("make cc", "make -s hello && ./hello"), ("npm", "npm test --offline --silent")],
)
async def test_ordinary_work_runs_unchanged(auto, needs, command):
    if not all(map(shutil.which, needs.split())):
        pytest.skip(f"It needs {needs}.")
    files = {
        "hello.c": '#include <stdio.h>\nint main() { puts("hello"); }\n',
        "package.json": '{"scripts": {"test": "echo hello"}}',
        ".npmrc": "fund=false\n",
    }
    plant(auto.workspace, files)
    assert (await auto.ok("run_shell", command=command)).startswith("hello\n")
    assert {path.name for path in auto.workspace.iterdir()} - {"hello"} == files.keys()


async def standing_by():
    """The sandbox for the next command, once its shell has started."""
    while True:
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                shells = [it for it in child.children(recursive=True) if it.name() == "bash"]
                if shells and "OPERIT_NEXT" in child.cmdline()[-1]:
                    return child
        await trio.sleep(0.01)


@needs_sandbox
@pytest.mark.parametrize("replaced", [None, ".env", "private"])
async def test_a_sandbox_put_up_ahead_is_used_only_while_it_hides_all_that_it_should(tmp_path, replaced):
    secrets = {".env": "made-up-key", "private/diary": "made-up-key"}
    async with open_device(tmp_path, "auto") as device:
        plant(device.workspace, secrets | {"list": " ".join(secrets)})
        await device.host.permissions.add_rule("deny", f"read_file({device.workspace}/private)")
        await device.ok("run_shell", command="true")
        early = await standing_by()
        if replaced:
            (device.workspace / replaced).rename(tmp_path / "gone")
            plant(device.workspace, secrets)
        output = await device.ok("run_shell", command="cat $(cat list) -; echo 'é\n\\' $0")
        assert "made-up" not in output and "é\n\\ /" in output
        record = await device.host.tasks.logs.find((await last_task(device)).task_id)
        log = await device.host.tasks.logs.read_from(record.task, 0)
        assert (early.pid in [event.payload.get("pid") for event in log.events]) == (not replaced)
        last = await standing_by()
    assert not early.is_running() and not last.is_running()


@needs_sandbox
@pytest.mark.parametrize("kind", ["clone", "worktree", "submodule"])
async def test_git_works_and_overlooks_what_is_hidden(tmp_path, kind):
    origin, work = tmp_path / "origin", tmp_path / "top/work"
    plant(origin, {"a.txt": "a\n", "my app/.npmrc": "token=made-up-key\n", "private/diary": "dear\n"})
    git(origin, "init", "-q")
    git(origin, "add", ".")
    git(origin, "commit", "-qm", "first")
    git(tmp_path, "init", "-q", "top")
    ways = {
        "clone": (tmp_path, "clone", "-q", origin, work),
        "worktree": (origin, "worktree", "add", "-q", work),
        "submodule": (
            work.parent,
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            "-q",
            origin,
            "work",
        ),
    }
    git(*ways[kind])
    plant(work, {".env": "made-up-key"})
    names = {path.name for path in work.iterdir()}
    async with open_device(tmp_path, "auto", workspace=work) as device:
        await device.host.permissions.add_rule("deny", f"read_file({work}/private)")
        output = await device.ok("run_shell", command="echo b > a.txt; git status -s 2>/dev/null; git diff")
        assert output.startswith(" M a.txt\n") and "+b" in output and "npmrc" not in output
        await device.ok("run_shell", command=f"git add -A && git {IDENTITY} commit -qam second")
        await device.fails("run_shell", command="git config core.pager planted")
        await device.fails("run_shell", command="touch $(git rev-parse --git-path hooks)/pre-commit")
    assert git(work, "show", "--name-only", "--format=%s").split() == ["second", "a.txt"]
    assert git(work, "status", "-s") == "?? .env\n" and {path.name for path in work.iterdir()} == names
