"""A journal, with any bytes in it."""

import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from operit.journal.lines import LogFile, wrap
from operit.journal.sessions import SessionState, Text, fold
from operit.link.errors import OperitError
from tests.support.mutations import fuzz, reshaped, spliced

PAYLOADS = {
    "text": {"text": "words"},
    "step_started": {"depth": 1},
    "continuation_started": {"turn_id": "turn", "generation": 1},
    "tool_finished": {"call_id": "call", "name": "work", "ok": True, "output": ""},
}
records = st.sampled_from(
    [
        {"v": 1, "ts": "2027-01-01T00:00:00.000Z", "event_id": kind, "type": kind, "payload": payload}
        for kind, payload in PAYLOADS.items()
    ]
)


def as_line(record):
    return json.dumps(record, default=repr).encode() + b"\n"


damage = st.binary() | records.map(as_line).flatmap(spliced) | records.flatmap(reshaped).map(as_line)


@fuzz
@given(st.lists(damage, min_size=1, max_size=4), st.integers(1, 3))
def test_damage_hides_no_event_appended_before_or_after_it(damages, limit):
    with tempfile.TemporaryDirectory() as folder:
        log, written = LogFile(Path(folder, "chat.jsonl")), []
        for index, junk in enumerate([*damages, b""]):
            written.append(wrap("text", Text("kept"), f"kept {index}", 0))
            log.append(written[-1:])
            with log.path.open("ab") as file:
                file.write(junk)
        read, offset = [], 0
        try:
            while (page := log.read_from(offset, limit)).events:
                read, offset = read + page.events, page.next
        except OperitError as error:
            assert error.code == "JOURNAL_TOO_NEW"
            return

        assert [event for event in read if event.event_id.startswith("kept")] == written
        assert [event for event, _ in log.backwards()] == read[::-1]
        assert fold(SessionState(), read).text.endswith("kept")
