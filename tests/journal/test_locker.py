import subprocess
import sys

import pytest
import trio

from operit.journal.journals import Journals
from operit.journal.locker import LOCK_TIMEOUT_SECONDS, Locker
from operit.journal.sessions import Text
from operit.link.errors import OperitError
from operit.link.world import World
from tests.support.journals import InlineWorld

HOLDER = """
import pathlib, sys, trio
from operit.journal.locker import Locker

async def main():
    async with Locker(pathlib.Path(sys.argv[1])).hold("session:a"):
        print("held", flush=True)
        sys.stdin.read()

trio.run(main)
"""

WRITER = """
import pathlib, sys, trio
from operit.journal.journals import Journals
from operit.journal.sessions import Text
from operit.link.world import World

async def main():
    sessions = Journals(pathlib.Path(sys.argv[1]), World()).sessions
    print("ready", flush=True)
    sys.stdin.readline()
    for n in range(300):
        print(await sessions.append("chat", Text(f"{sys.argv[2]}{n} ")))

trio.run(main)
"""


def python(*arguments):
    return subprocess.Popen([sys.executable, "-c", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


async def outcome(locker, key):
    try:
        async with locker.hold(key):
            return "held"
    except OperitError as error:
        return error.code


async def test_timeout_and_relock_after_release(tmp_path, autojump_clock):
    locker, outcomes = Locker(tmp_path), []

    async def contend():
        outcomes.append(await outcome(locker, "session:a"))

    async with locker.hold("session:a"), trio.open_nursery() as nursery:
        nursery.start_soon(contend)
    assert (outcomes, trio.current_time()) == (["lock_timeout"], LOCK_TIMEOUT_SECONDS)
    assert await outcome(locker, "session:a") == "held"


async def test_keys_are_independent(tmp_path, autojump_clock):
    locker = Locker(tmp_path)
    async with locker.hold("session:a"):
        assert [await outcome(locker, key) for key in ("session:b", "task:a")] == ["held", "held"]


async def test_a_killed_holder_frees_its_lock(tmp_path, autojump_clock):
    sessions = Journals(tmp_path, InlineWorld()).sessions
    with python(HOLDER, tmp_path / "locks") as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(OperitError) as caught:
            await sessions.append("a", Text("refused"))
        assert caught.value.code == "lock_timeout"
        holder.kill()
    assert await sessions.append("a", Text("first")) == 0


async def test_two_processes_append_to_one_file(tmp_path):
    with python(WRITER, tmp_path, "a") as first, python(WRITER, tmp_path, "b") as second:
        writers = {"a": first, "b": second}
        for writer in writers.values():
            assert writer.stdout.readline().strip() == b"ready"
        for writer in writers.values():
            writer.stdin.close()
        offsets = {name: [int(line) for line in writer.stdout] for name, writer in writers.items()}

    journals = Journals(tmp_path, World())
    log = journals.sessions.log("chat")
    for name in "ab":
        texts = [log.read_from(offset, 1).events[0].payload["text"] for offset in offsets[name]]
        assert texts == [f"{name}{n} " for n in range(300)]
    assert len((await journals.sessions.load("chat")).text.split()) == 600
    assert (await journals.replayer.verify()).flaws == []
