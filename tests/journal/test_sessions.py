import msgspec
import pytest

from operit.journal import sessions
from operit.journal.journals import Journals
from operit.journal.lines import wrap
from operit.journal.sessions import (
    SNAPSHOT,
    ContinuationEnded,
    ContinuationStarted,
    Noted,
    Reasoning,
    SessionState,
    StepStarted,
    Text,
    ToolFinished,
    ToolStarted,
    event_of,
)
from operit.link.errors import OperitError
from tests.support.journals import InlineWorld, files_under, full_disk

EVENTS = [
    ContinuationStarted("turn", 3),
    StepStarted(1),
    Text("an earlier step"),
    ToolStarted("old", "read_file", "{}"),
    StepStarted(2),
    Reasoning("hm"),
    Text("one\u2028"),
    Text("two"),
    ToolStarted("call", "run_shell", "{}"),
    Noted("task_started", "task", ""),
    ToolFinished("call", "run_shell", True, "done"),
]
STATE = SessionState("turn", 3, True, 2, "one\u2028two", "hm", [EVENTS[-3]], [EVENTS[-1]])


@pytest.fixture
def store(tmp_path):
    return Journals(tmp_path, InlineWorld()).sessions


async def test_events_come_back_typed_from_their_offsets_after_a_restart(store, tmp_path):
    offsets = [await store.append("chat", event) for event in EVENTS]
    restarted = Journals(tmp_path, InlineWorld()).sessions
    for n, offset in enumerate(offsets):
        assert list(map(event_of, (await restarted.read_from("chat", offset)).events)) == EVENTS[n:]
    assert await restarted.list() == ["chat"]
    assert await restarted.load("other") == SessionState()


@pytest.mark.parametrize("folded", range(len(EVENTS) + 1))
async def test_snapshot_only_events_only_and_mixed_files_fold_alike(store, folded):
    for event in EVENTS[:folded]:
        await store.append("events", event)
    store.log("mixed").append([wrap(SNAPSHOT, await store.load("events"), "snapshot", 0)])
    for event in EVENTS[folded:]:
        await store.append("events", event)
        await store.append("mixed", event)
    assert await store.load("events") == await store.load("mixed") == STATE


async def test_an_ended_continuation_is_not_running(store):
    for event in [*EVENTS, ContinuationEnded("completed")]:
        await store.append("chat", event)
    assert await store.load("chat") == msgspec.structs.replace(STATE, running=False)


async def test_checkpoints_of_one_long_step_grow_linearly_and_may_be_damaged(store, monkeypatch):
    monkeypatch.setattr(sessions, "CHECKPOINT_BYTES", 1000)
    words = [f"{n:400}" for n in range(400)]
    for word in words:
        await store.append("chat", Text(word))
    log = store.log("chat")
    checkpoints = [place for event, place in log.backwards() if event.type == SNAPSHOT]
    assert len(checkpoints) > 5
    assert sum(map(len, checkpoints)) < 1.5 * (log.size() - sum(map(len, checkpoints)))
    assert (await store.load("chat")).text == "".join(words)

    with log.path.open("r+b") as file:
        file.seek(checkpoints[0].start)
        file.write(b"\0" * 20)
    assert (await store.load("chat")).text == "".join(words)


async def test_repeated_and_unknown_events_change_nothing(store):
    await store.append("chat", Text("once"))
    log = store.log("chat")
    log.append([*log.events(), wrap("from_the_future", {"text": "x"}, "new", 0)])
    assert (await store.load("chat")).text == "once"


async def test_a_full_disk_is_reported_and_loses_only_the_refused_event(store):
    await store.append("chat", Text("kept "))
    with full_disk(room=30), pytest.raises(OperitError, match="Free some space") as caught:
        await store.append("chat", Text("refused "))
    assert caught.value.code == "DISK_FULL"
    await store.append("chat", Text("later"))
    assert (await store.load("chat")).text == "kept later"


@pytest.mark.parametrize("chat_id", ["", "..", "../x", "a/b", "a\\b", "a:b", "*", "NUL", "a\n", "x" * 200])
async def test_an_id_that_is_no_plain_file_name_is_refused(store, tmp_path, chat_id):
    with pytest.raises(OperitError, match="not an id"):
        await store.append(chat_id, Text("x"))
    assert files_under(tmp_path) == []
