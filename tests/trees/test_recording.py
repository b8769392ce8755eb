"""What is recorded around real commands and file tools on one device."""

import hashlib
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from operit.api.host import McpServer
from operit.host.trees import contents as content_store
from operit.host.trees import store, walking
from operit.host.trees.listing import Listing
from operit.host.trees.records import Turn
from operit.host.trees.versions import Change
from operit.link.world import World
from tests.support import mcp_server
from tests.support.device import device, git, open_device, plant, posix_only
from tests.support.trees import contents, edit, exactly

__all__ = ["device"]
pytestmark = [pytest.mark.trio, posix_only]

TURN = Turn("chat1", "turn1")


async def shell(device, command, **arguments):
    output = await device.ok("run_shell", command=command, **arguments)
    await device.host.trees.catch_up()
    return output


async def diffs(device, turn=TURN):
    undo = device.host.undo
    return {file.path: file for page in await undo.diff_pages(turn) for file in await undo.diff(page)}


async def scan(device):
    scope = await device.host.trees.scope(device.workspace.resolve())
    return await device.host.trees.run(lambda trees: trees.scanner.scan(scope))


async def test_undo_and_redo_restore_bytes_modes_links_and_folders(device):
    work = device.workspace
    plant(work, {"crlf": b"a\r\nb", "pkg/sub/m": "m", "run": "r", "swap/in": "i", "nested/f": "f"})
    edit(work, {"run": 0o640, "link": "->crlf"})
    (work / "uploads").mkdir()
    for folder in (work, work / "nested"):
        git(folder, "init", "-q")
    before = exactly(work)

    await shell(
        device,
        "echo >> crlf; rm -r pkg swap link nested/f; chmod 755 run; echo s > swap; ln -s / link; "
        "mkdir -p new/deep; touch new/deep/f uploads/u",
    )
    after = exactly(work)

    await device.host.undo.reverse(TURN, 1)
    assert exactly(work) == before
    await device.host.undo.reverse(TURN, 0)
    assert exactly(work) == after


async def test_a_name_need_not_be_unicode(device):
    try:
        plant(device.workspace, {os.fsdecode(b"caf\xe9"): "one"})
    except OSError:
        pytest.skip("this disk refuses such a name")
    await shell(device, "rm caf*")

    assert list(await diffs(device)) == ["caf\\xe9"]
    await device.host.undo.reverse(TURN, 1)
    assert contents(device.workspace) == {os.fsdecode(b"caf\xe9"): "one"}


async def test_a_diff_is_one_that_git_applies(device, tmp_path):
    files = {
        "long": "".join(f"{n}\n" for n in range(100)),
        "bare": "no end",
        "gone": "g\n",
        "dos": b"a\r\nb\r\n",
    }
    for folder in (device.workspace, tmp_path / "twin"):
        plant(folder, files)
    await shell(
        device,
        r"sed 's/^[59]0$/x/' long > l; mv l long; echo more >> bare; rm gone; printf 'c\r\n' >> dos; echo n > new",
    )

    patch = "".join(file.diff for file in (await diffs(device)).values())
    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], cwd=tmp_path / "twin", input=patch.encode(), check=True
    )

    assert contents(tmp_path / "twin") == contents(device.workspace)


async def test_entering_or_leaving_the_tree_is_no_change(device):
    plant(
        device.workspace,
        {".gitignore": "data/\nlog\n", "data/d": "d", "log": "l", "src/a": "a", "src/b": "b"},
    )

    await shell(device, "echo src/ > .gitignore; rm src/b")

    assert {path: it.change for path, it in (await diffs(device)).items()} == {
        ".gitignore": "changed",
        "src/b": "removed",
    }


async def test_a_file_that_git_starts_to_track_is_seen_though_it_is_ignored(device):
    plant(device.workspace, {".gitignore": "*.lock\n", "a.lock": "1"})
    git(device.workspace, "init", "-q")
    await shell(device, "echo 2 > a.lock; git add -f a.lock")
    assert not await diffs(device)

    await shell(device, "echo 3 > a.lock")

    assert "-2\n+3\n" in (await diffs(device))["a.lock"].diff


async def test_an_edit_between_two_tools_is_the_users(device):
    plant(device.workspace, {"a": "first\n", "b": "first\n"})
    await shell(device, "echo agent >> a")
    plant(device.workspace, {"a": "user\n", "b": "user\n"})
    await shell(device, "echo agent >> a")

    await device.host.undo.reverse(TURN, 1)

    assert contents(device.workspace) == {"a": "user\n", "b": "user\n"}


async def test_a_background_commands_changes_are_not_the_turns(device):
    work = device.workspace
    server = "exec > log; until [ -e go ]; do sleep .01; done; echo served; sleep 60"
    await shell(device, server, background=True)

    await shell(device, "touch go; until [ -s log ]; do sleep .01; done")

    assert (work / "log").read_text() == "served\n"
    assert set(await diffs(device)) == ({"go"} if sys.platform == "linux" else {"go", "log"})


async def test_a_file_tools_edit_is_not_taken_for_a_background_commands(device):
    plant(device.workspace, {"a": "first\n"})
    await shell(device, "sleep 60", background=True)
    await shell(device, "true")
    await device.ok("edit_file", path="a", old="first", new="second")
    await shell(device, "echo formatted >> a")

    await device.host.undo.reverse(TURN, 1)

    assert contents(device.workspace) == {"a": "first\n"}


async def test_a_command_that_removes_the_whole_workspace_is_undone(device):
    files = {"a": "a", "b/c": "c"}
    plant(device.workspace, files)
    await shell(device, f"rm -r {device.workspace}")

    await device.host.undo.reverse(TURN, 1)

    assert contents(device.workspace) == files


async def test_undo_says_when_the_workspace_has_moved(device, tmp_path):
    plant(device.workspace, {"edited": "e"})
    await shell(device, "echo more >> edited; touch made")
    device.workspace.rename(tmp_path / "elsewhere")

    reversal = await device.host.undo.reverse(TURN, 1)

    assert [it.path for it in reversal.kept if "has moved" in it.reason] == ["edited", "made"]
    assert not reversal.restored and not device.workspace.exists()


@pytest.mark.parametrize("is_written", [True, False])
async def test_a_change_to_a_file_that_could_not_be_saved_first_is_named(device, monkeypatch, is_written):
    recorder, work = device.host.recorder, device.workspace.resolve()
    plant(work, {"huge": "too much"})
    monkeypatch.setattr(content_store, "MAX_TREE_BYTES", 4)

    async with recorder.around_writes(TURN, work, [work / "huge"]):
        plant(work, {"huge": "new"} if is_written else {})

    notices = await recorder.finish(TURN)
    assert ["huge can't be undone" in it for it in notices] == [True] * is_written


async def test_a_workspace_that_a_command_leaves_unreadable_is_named(device):
    await shell(device, f"rmdir {device.workspace}; touch {device.workspace}")

    (notice,) = await device.host.recorder.finish(TURN)
    assert "can't be undone" in notice


async def test_an_mcp_calls_changes_are_recorded_though_it_is_cancelled(device, monkeypatch):
    monkeypatch.setattr("operit.host.mcp.keeper.PATIENCE_SECONDS", 120)  # however busy the machine is
    await device.host.mcp.add([McpServer("test", (sys.executable, mcp_server.__file__))])
    made = device.workspace / "made"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(device.run, "mcp__test__hang", text=str(made)))
        with trio.fail_after(120):
            while not made.exists():
                await trio.sleep(0.01)
        nursery.cancel_scope.cancel()

    assert list(await diffs(device)) == ["made"]


async def test_what_another_chat_recorded_meanwhile_is_not_the_turns(device):
    recorder, work, other = device.host.recorder, device.workspace.resolve(), Turn("chat2", "turn2")
    async with recorder.around_command(other, work):
        await device.ok("write_file", path="theirs", content="t")
        plant(work, {"ours": "o"})

    assert (set(await diffs(device, other)), set(await diffs(device))) == ({"ours"}, {"theirs"})


@pytest.fixture
async def settled(device, monkeypatch):
    """A workspace whose stamps are old enough to be trusted. It lists the folders that scans look at."""
    plant(device.workspace, {"a": "a", "b/c": "c"})
    later = SimpleNamespace(time_ns=lambda: time.time_ns() + 60 * 10**9, monotonic_ns=time.monotonic_ns)
    looked_at, examining = [], walking.examining
    monkeypatch.setattr(walking, "time", later)
    monkeypatch.setattr(walking, "examining", lambda path: looked_at.append(path) or examining(path))
    return looked_at


@pytest.mark.parametrize(("is_caught_up", "scans"), [(True, 4), (False, 3)])
async def test_a_scan_that_runs_after_the_next_call_has_come_serves_it_too(
    device, settled, is_caught_up, scans
):
    recorder, work, trees = device.host.recorder, device.workspace.resolve(), device.host.trees

    async with recorder.around_command(TURN, work):
        pass
    if is_caught_up:
        await trees.catch_up()
    async with recorder.around_command(TURN, work):
        plant(work, {"b/c": "changed"})

    assert list(await diffs(device)) == ["b/c"] and settled.count(str(work)) == scans


async def test_a_change_by_another_chat_between_two_such_scans_is_not_the_turns(device, settled):
    recorder, work, trees = device.host.recorder, device.workspace.resolve(), device.host.trees
    other = Turn("chat2", "turn2")

    def write_for_other(store):
        folder = store.folder(work)
        before = folder.look(b"a").version
        plant(work, {"a": "theirs"})
        recorder.record(store, other, work, [Change(b"a", before, folder.look(b"a").version)])

    async with recorder.around_command(TURN, work):
        pass
    trees.defer(write_for_other)
    async with recorder.around_command(TURN, work):
        plant(work, {"b/c": "ours"})

    assert (list(await diffs(device)), list(await diffs(device, other))) == (["b/c"], ["a"])


async def test_file_tools_are_recorded_outside_the_tree_and_in_a_home_folder(tmp_path):
    (tmp_path / "home").mkdir()
    async with open_device(tmp_path, workspace=tmp_path / "home") as device:
        device.shelf.names["pack"] = [device.shelf.file("x/one", b"1"), device.shelf.file("two", b"2")]
        await device.ok("write_file", path=str(tmp_path / "outside/f"), content="f")
        await device.ok("fetch_file", name="pack", path="pack")
        await shell(device, "touch by-command")

        assert "home folder" in (await device.host.recorder.finish(TURN))[0]
        await device.host.undo.reverse(TURN, 1)

        assert list(contents(tmp_path / "home")) == ["by-command"] and not (tmp_path / "outside").exists()


async def test_an_unchanged_file_is_not_read_again_unless_it_was_as_new_as_the_scan(device, monkeypatch):
    plant(device.workspace, {"a": "a", "b/c": "c"})
    opened, clock = [], [(device.workspace / "a").stat().st_ctime_ns]
    real_open = content_store.open_unfollowed
    monkeypatch.setattr(content_store, "open_unfollowed", lambda path: opened.append(path) or real_open(path))
    set_clock = SimpleNamespace(time_ns=lambda: clock[0], monotonic_ns=time.monotonic_ns)
    monkeypatch.setattr("operit.host.trees.walking.time", set_clock)

    counts = []
    for seconds in (0, 0, 60, 0):
        clock[0] += seconds * 10**9
        await scan(device)
        counts.append(len(opened))

    assert counts == [2, 4, 6, 6]


@pytest.mark.parametrize("size", [10, 3 << 20])
@pytest.mark.parametrize("writes", [1, 1000])
async def test_a_file_that_changes_while_it_is_read_is_read_again_or_named(device, monkeypatch, size, writes):
    path = device.workspace / "log"
    path.write_bytes(b"0" * size)
    remaining, real_read = iter(range(writes)), os.read

    def read_under_a_writer(descriptor, count):
        data = real_read(descriptor, count)
        if os.fstat(descriptor).st_ino == path.stat().st_ino and next(remaining, None) is not None:
            path.write_bytes(b"1" * (path.stat().st_size + 1))
        return data

    monkeypatch.setattr(os, "read", read_under_a_writer)
    found = await scan(device)

    if writes == 1:
        assert dict(found.listing.items())[b"log"].digest == hashlib.sha256(path.read_bytes()).digest()
    else:
        assert found.listing.digest == Listing().digest and "kept changing" in found.left_out[b"log"]


async def test_the_quota_drops_the_oldest_turns_but_not_what_undo_overwrote(device, monkeypatch):
    host, work = device.host, device.workspace.resolve()
    monkeypatch.setattr(store, "UNDO_QUOTA_BYTES", 2500)
    for number in range(5):
        async with host.recorder.around_command(Turn("chat1", f"turn{number}"), work):
            plant(work, {f"f{number}": str(number) * 1000})
    await host.undo.reverse(Turn("chat1", "turn0"), 1)

    async def remaining():
        await host.trees.sweep()
        return [turn.turn_id for turn in await host.undo.turns("chat1")]

    assert await remaining() == ["turn0", "turn3", "turn4"]
    await host.undo.reverse(Turn("chat1", "turn0"), 0)
    assert (work / "f0").read_text() == "0" * 1000
    monkeypatch.setattr(World, "now", lambda _: time.time() + 31 * 24 * 3600)
    assert await remaining() == ["turn3", "turn4"]


@pytest.mark.parametrize("spoil", ["damage", "newer"])
async def test_a_store_that_cannot_be_used_stops_no_tool_and_is_named(device, spoil):
    path = device.host.trees.places.database
    path.parent.mkdir()
    if spoil == "damage":
        path.write_bytes(b"not a database" * 100)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")

    assert "ran" in await shell(device, "echo ran")

    (notice,) = await device.host.recorder.finish(TURN)
    assert str(path) in notice and ("damaged" if spoil == "damage" else "Upgrade") in notice


async def test_git_finds_no_repository_above_a_working_copy(device):
    copy = device.host.trees.places.copies / "shop-1"
    copy.mkdir(parents=True)
    git(device.folder, "init", "-q")

    assert "not a git repository" in await device.fails("run_shell", command=f"cd {copy}; git status")
