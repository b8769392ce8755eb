import os
import sys
import time

import pytest
import trio

from operit.api.tasks import Task
from operit.journal import audit, segments
from operit.journal.journals import PRUNE_INTERVAL_SECONDS, Journals
from operit.journal.lines import LogFile
from operit.journal.pruning import DAY_SECONDS, Retention
from operit.journal.sessions import ContinuationStarted, Text
from operit.journal.tasks import Launch, TaskRecord
from operit.link.errors import OperitError
from tests.support.journals import InlineWorld, all_bytes, event, files_under, ids


@pytest.fixture
def journals(tmp_path):
    return Journals(tmp_path, InlineWorld())


@pytest.fixture
def synced(monkeypatch):
    names = []
    monkeypatch.setattr(LogFile, "sync", lambda log: names.append(log.path.name))
    return names


async def add_task(journals, task_id, state, chat_id="chat"):
    task = Task(task_id, state, f"echo {chat_id}-words", chat_id, 0)
    await journals.tasks.append_state(TaskRecord(task, Launch(".", None, None, "origin", None)))


async def fill(journals, chat_id):
    await journals.sessions.append(chat_id, Text(f"{chat_id}-words"))
    await add_task(journals, f"{chat_id}-task", "completed", chat_id)
    journals.audit.record("x", chat_id=chat_id, details={"command": f"{chat_id}-words"})
    await journals.audit.write_queued()


def age(folder, days):
    for name in files_under(folder):
        os.utime(folder / name, (time.time() - days * DAY_SECONDS,) * 2)


async def test_events_are_synced_in_batches(journals, synced, nursery, autojump_clock):
    await nursery.start(journals.run)
    for _ in range(50):
        await journals.sessions.append("chat", Text("x"))
    journals.audit.record("x")
    assert synced == []
    await trio.sleep(0.2)
    assert sorted(synced) == ["chat.jsonl", "security-00000001.jsonl"]


async def test_an_idle_actor_has_no_timer(journals, nursery, autojump_clock):
    await nursery.start(journals.run)
    await journals.sessions.append("chat", Text("x"))
    await trio.sleep(1)
    assert trio.lowlevel.current_statistics().seconds_to_next_deadline == float("inf")


async def test_shutdown_flushes(journals, synced, tmp_path):
    async with trio.open_nursery() as nursery:
        await nursery.start(journals.run)
        journals.audit.record("last_words")
        nursery.cancel_scope.cancel()
    assert b"last_words" in all_bytes(tmp_path)
    assert synced == ["security-00000001.jsonl"]


async def test_a_forgotten_chat_leaves_no_file_and_gets_none_back(journals, tmp_path):
    await fill(journals, "kept")
    before = files_under(tmp_path)
    await fill(journals, "gone")
    assert await journals.chats() == {"kept", "gone"}

    journals.audit.record("queued", chat_id="gone", details={"command": "gone-words"})
    await journals.forget_chat("gone")
    await journals.forget_chat("gone")
    with pytest.raises(OperitError, match="deleted"):
        await journals.sessions.append("gone", Text("gone-words"))

    assert [record.type for record in await journals.audit.query(chat_id="gone")] == ["x", "queued"]
    assert (files_under(tmp_path), await journals.chats()) == (before, {"kept"})
    assert b"gone-words" not in all_bytes(tmp_path)


async def test_pruning_takes_old_files_but_not_unfinished_work(journals, tmp_path, nursery, autojump_clock):
    await nursery.start(journals.run)
    await fill(journals, "old")
    await journals.sessions.append("running", ContinuationStarted("turn", 1))
    await add_task(journals, "running", "running")
    await trio.sleep(PRUNE_INTERVAL_SECONDS + 1)
    age(tmp_path, days=31)
    await journals.sessions.append("new", Text("x"))
    await trio.sleep(1)
    assert await journals.sessions.list() == ["new", "running"]
    assert [record.task.task_id for record in await journals.tasks.latest()] == ["running"]
    assert (await journals.audit.query())[0].payload["command"] == "old-words"
    assert not [name for name in files_under(tmp_path / "locks") if "old" in name]


async def test_routine_records_are_pruned_on_their_own_budget(journals, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 100)
    for name in ("RETENTION", "ROUTINE_RETENTION"):
        monkeypatch.setattr(audit, name, Retention(days=7, total_bytes=500))
    for type in ["paired", *["request_forwarded"] * 30]:
        journals.audit.record(type)
        await journals.audit.write_queued()
    await journals.audit.prune()
    assert len(await journals.audit.query()) == 31  # all are within their hour of grace

    age(tmp_path, days=1)
    await journals.audit.prune()
    assert [each.type for each in await journals.audit.query()] == ["paired", *["request_forwarded"] * 3]


async def test_replay_drops_duplicates_and_verify_names_each_flaw(journals):
    log, replayed = journals.sessions.log("chat"), []

    async def keep(each):
        replayed.append(each)

    tear = log.append([event(n) for n in range(2000)]).stop
    log.path.write_bytes(log.path.read_bytes() + b'{"v":1,"ts":"20')
    report = await journals.replayer.verify()
    assert (report.ok, [(flaw.kind, flaw.offset) for flaw in report.flaws]) == (True, [("torn", tear)])

    repeat = log.append([event(0)])
    log.path.write_bytes(log.path.read_bytes() + b"\0\0\n")
    log.append([event(2000)])
    await journals.replayer.replay(log, keep)
    assert ids(replayed) == [str(n) for n in range(2001)]
    report = await journals.replayer.verify()
    assert (report.ok, report.files, report.events) == (False, 1, 2002)
    assert [(flaw.kind, flaw.offset) for flaw in report.flaws] == [
        ("torn", tear),
        ("duplicate", repeat.start),
        ("damaged", repeat.stop),
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
async def test_only_the_user_can_read_them(journals, tmp_path):
    await fill(journals, "chat")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o600, 0o700}
