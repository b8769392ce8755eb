import pytest

from operit.journal.deduplicator import Deduplicator, index_path
from operit.journal.lines import LogFile
from operit.link.world import World
from tests.support.journals import event


@pytest.fixture
def log(tmp_path):
    log = LogFile(tmp_path / "log.jsonl")
    log.append([event("first")])
    return log


def test_what_was_seen_or_marked_lasts_across_a_restart(log, tmp_path):
    before = Deduplicator(World())
    assert not before.seen(log, "marked")
    before.mark(log, "marked")
    log.append([event("later")])

    after = Deduplicator(World())
    assert [after.seen(log, each) for each in ("first", "marked", "later", "never")] == [True] * 3 + [False]
    assert not after.seen(LogFile(tmp_path / "other.log"), "first")


def test_an_index_damaged_at_any_byte_is_rebuilt(log):
    Deduplicator(World()).seen(log, "first")
    log.append([event("second")])
    Deduplicator(World()).seen(log, "first")
    whole = index_path(log).read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + b"x" + whole[place + 1 :]):
            index_path(log).write_bytes(damaged)
            restarted = Deduplicator(World())
            assert [restarted.seen(log, each) for each in ("first", "second", "xirst")] == [True, True, False]


def test_an_index_that_is_ahead_of_its_log_is_rebuilt(log):
    kept = log.path.read_bytes()
    log.append([event("lost")])
    assert Deduplicator(World()).seen(log, "lost")
    log.path.write_bytes(kept)
    assert not Deduplicator(World()).seen(log, "lost")
