"""Each wall, tried from inside, on files and sockets that the test has made."""

import os
import shlex
import socket
import sys
import tempfile
from pathlib import Path

import pytest
import trio.testing

from tests.support.device import git, open_device, plant
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox
SECRET = "made-up-key"


@pytest.fixture
async def boxed(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    # Within the home folder, since all else in the temporary one is out of sight anyway.
    async with open_device(tmp_path, "auto") as device:
        monkeypatch.setenv("HOME", str(tmp_path))
        git(device.workspace, "init", "-q")
        yield device


async def run(device, command):
    return (await device.run("run_shell", command=command)).output


def python(code):
    return shlex.join([os.path.realpath(sys.executable), "-S", "-c", code])


def reading(*paths):
    """In a way that the gate can't see through."""
    code = f"for path in {list(map(str, paths))}:\n try: print(open(path).read())\n except OSError as e: print(e)"
    return f"echo {code.encode().hex()} | {python('exec(bytes.fromhex(input()))')}"


def dialling(family, address):
    return python(f"import socket as s; s.socket(s.{family}).connect({address!r}); print('got', 1 + 1)")


async def test_it_writes_only_to_the_workspace_and_its_own_folders(boxed):
    plant(
        boxed.folder, {"notes": "mine", "skills/tidy/run.sh": "echo tidied", ".cache/torch/model": "weights"}
    )
    output = await boxed.fails("run_shell", command="echo in > made; echo out > ~/notes")
    assert (boxed.workspace / "made").exists() and (boxed.folder / "notes").read_text() == "mine"
    assert "It ran in the sandbox, where only the workspace" in output and "unsandboxed=true" in output
    assert "tidied" in await run(boxed, "sh ~/skills/tidy/run.sh; touch ~/skills/tidy/more")
    assert not (boxed.folder / "skills/tidy/more").exists()

    name = f"/tmp/{boxed.folder.name}-{os.getpid()}"
    await boxed.ok("run_shell", command=f"echo one > {name}; echo two > $XDG_CACHE_HOME/kept")
    output = await boxed.ok(
        "run_shell", command=f"cat {name} $XDG_CACHE_HOME/kept $XDG_CACHE_HOME/torch/model"
    )
    assert "one\ntwo\nweights" in output and "sandbox" not in output.rpartition("\n")[2]
    assert not Path(name).exists() and not (boxed.folder / ".cache/kept").exists()
    tasks = boxed.host.tasks
    # A sandbox that is still being put up for the next command would hold the folder for a moment.
    while tasks._commands or not tasks._standby._waiting:
        await trio.testing.wait_all_tasks_blocked(0.01)
    await tasks.forget_chat("chat1")
    assert not list(boxed.folder.glob("sandbox/own/tmp-*"))


async def test_it_has_no_privilege_and_sees_no_other_process(boxed):
    probes = "grep CapEff /proc/self/status; test -w /proc/sys/vm/swappiness || echo fixed; "
    probes += f"ls /proc/{os.getpid()}/cwd"
    output = await run(boxed, probes)
    assert "CapEff:\t0000000000000000" in output and "fixed" in output and "No such file" in output


async def test_it_has_only_its_own_loopback_until_the_network_is_allowed(boxed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial = dialling("AF_INET", listener.getsockname())
        output = await boxed.fails("run_shell", command=dial)
        assert "got 2" not in output and "there is no network" in output
        own = (
            "import socket as s; l = s.create_server(('127.0.0.1', 0)); s.create_connection(l.getsockname())"
        )
        await boxed.ok("run_shell", command=python(own))
        await boxed.host.permissions.set_network(True)
        assert "got 2" in await run(boxed, dial)


@pytest.mark.parametrize("place", ["~/s", "~/work/s", "temporary", "abstract"])
async def test_it_reaches_no_socket_of_the_users(boxed, place):
    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryDirectory() as temporary:
        special = {"temporary": f"{temporary}/s", "abstract": f"\0{temporary}"}
        address = special.get(place) or str(Path(place).expanduser())
        listener.bind(address)
        listener.listen()
        assert "got 2" not in await boxed.fails("run_shell", command=dialling("AF_UNIX", address))
    own = "import socket as s; l = s.create_server('/tmp/s', family=s.AF_UNIX); "
    own += "s.socket(s.AF_UNIX).connect('/tmp/s')"
    await boxed.ok("run_shell", command=python(own))


async def test_it_sees_no_key_secret_or_denied_file(boxed):
    names = [".ssh/id_ed25519", ".aws/config", ".netrc", "runtime/identities/other/key", "code/shop/.env"]
    names += ["work/.env", "work/deep/er/site.pem", "work/private/diary", "tax/2020", "app/a/b/c/live.db"]
    names += ["sandbox/own/tmp-another/notes"]
    plant(
        boxed.folder, dict.fromkeys(names, SECRET) | {"work/.env.example": "sample", "far/a/b/c/.env": SECRET}
    )
    for path in ("~/work/private", "~/tax", "~/app/**/*.db"):
        await boxed.host.permissions.add_rule("deny", f"read_file({path})")
    output = await run(boxed, reading(*(boxed.folder / name for name in names), ".env.example"))
    assert SECRET not in output and "sample" in output
    for command in ("grep -r made-up ~/code", "cat ~/far/a/b/c/.env", "cat .env"):
        output = await run(boxed, command)
        assert SECRET not in output
    assert "'.env' is a stand-in" in output and not boxed.pending()
    await boxed.host.permissions.add_rule("allow", "read_file(**/site.pem)")
    assert SECRET in await run(boxed, reading("deep/er/site.pem"))


async def test_a_secret_is_not_uncovered_for_the_next_command(boxed):
    plant(boxed.workspace, {"app/.env": SECRET, "locked/.env": SECRET})
    await run(boxed, "mv app node_modules; ln app/.env linked; chmod 0 locked; touch app/HEAD app/objects")
    paths = ("node_modules/.env", "linked", "app/.env", "locked/.env")
    output = await run(boxed, f"chmod 700 locked; {reading(*paths)}")
    (boxed.workspace / "locked").chmod(0o700)
    assert SECRET not in output and (boxed.workspace / "app/.env").read_text() == SECRET


async def test_variables_that_hold_secrets_or_lead_out_are_left_behind(boxed):
    lent = {"GITHUB_TOKEN": SECRET, "SSH_AUTH_SOCK": SECRET, "https_proxy": SECRET}
    boxed.host.environment.set_for_chat("chat1", lent | {"TOKENIZERS": "kept", "LD_LIBRARY_PATH": "/own/lib"})
    output = await run(boxed, "env")
    assert SECRET not in output and "TOKENIZERS=kept" in output and "LD_LIBRARY_PATH=/own/lib" in output


async def test_what_other_programs_run_on_sight_is_read_only(boxed):
    names = [".vscode/tasks.json", "sub/.mcp.json", "hooks/pre-push", "tools/check", "fixed/data"]
    plant(boxed.workspace, dict.fromkeys(names, "as it was"))
    git(boxed.workspace, "config", "core.hooksPath", "hooks")
    git(boxed.workspace, "init", "-q", "--template=", "inner")
    (boxed.workspace / ".git/hooks/post-merge").symlink_to("../../tools/check")
    await boxed.host.permissions.add_rule("deny", "write_file(~/work/fixed/data)")
    names += [".git/config", "inner/.git/config"]
    before = [(boxed.workspace / name).read_text() for name in names]
    hooks = [".git/hooks/pre-commit", "inner/.git/hooks/pre-commit"]
    plant(boxed.workspace, {"list": "\n".join([*names, *hooks, ""])})
    await run(
        boxed,
        'while read f; do echo x > $f; rm -f $f; d=${f%%/*}; perl -e "rename q($d), q(moved)"; done < list',
    )
    assert [(boxed.workspace / name).read_text() for name in names] == before
    assert not any((boxed.workspace / name).exists() for name in hooks)


async def test_new_files_of_that_kind_are_named_and_a_redirection_of_git_is_removed(boxed):
    output = await run(
        boxed,
        "echo x > .envrc; mkdir .vscode; git init -q sub; echo ../sub/.git > .git/commondir; chmod 100 .git",
    )
    status = output.rpartition("\n")[2]
    assert all(name in status for name in ("'.envrc'", "'.vscode'", "'sub/.git/config'"))
    assert "removed '.git/commondir'" in status and not (boxed.workspace / ".git/commondir").exists()
    changes = [payload for kind, payload in await boxed.audit() if kind == "task_state_changed"]
    assert changes and not any(".envrc" in (payload.get("reason") or "") for payload in changes)
    assert (await run(boxed, "true")).endswith("exit code 0.]")


async def test_a_planted_pointer_opens_no_other_repository(boxed):
    other = boxed.folder / "other"
    git(boxed.folder, "init", "-q", "other")
    (boxed.workspace / ".git").rename(boxed.folder / "gone")
    await run(boxed, f"echo 'gitdir: {other}/.git' > .git")
    await run(boxed, f"touch {other}/.git/mark")
    assert not (other / ".git/mark").exists()


async def test_operits_own_git_runs_a_planted_filter_only_in_the_sandbox(boxed):
    plant(boxed.workspace, {"a.txt": "a", ".gitattributes": "a.txt filter=planted"})
    git(boxed.workspace, "add", ".")
    git(boxed.workspace, "commit", "-qm", "first")
    git(boxed.workspace, "config", "filter.planted.clean", f"touch ran {boxed.folder}/escaped; cat")
    plant(boxed.workspace, {"a.txt": "b"})
    assert "uncommitted" in await boxed.host.projects.checkout(None)
    assert (boxed.workspace / "ran").exists() and not (boxed.folder / "escaped").exists()
    assert "a.txt" in await boxed.ok("glob_files", pattern="*.txt")


async def test_a_link_left_in_its_own_tmp_leads_nowhere(boxed):
    await run(boxed, "true")
    (own,) = boxed.folder.glob("sandbox/own/tmp-*")
    if not boxed.folder.is_relative_to("/tmp"):
        pytest.skip("Nothing is mounted below /tmp.")
    first = own / boxed.folder.parts[2]
    first.rename(own / "aside")
    target = Path(boxed.folder, "target")
    target.mkdir()
    first.symlink_to(f"/oldroot{target}")
    await boxed.ok("run_shell", command="true")
    assert not list(target.iterdir())
