import pytest

from operit.journal import audit as audit_module
from operit.journal import segments
from operit.journal.journals import Journals
from operit.journal.redaction import redact
from operit.link.errors import OperitError
from tests.support.journals import InlineWorld, all_bytes, full_disk


class BackwardsWorld(InlineWorld):
    time = 2e9

    def now(self):
        self.time -= 1
        return self.time


@pytest.fixture
def audit(tmp_path):
    return Journals(tmp_path, InlineWorld()).audit


def reasons(records):
    return [record.payload.get("reason") for record in records]


async def test_order_holds_across_logs_segments_restarts_and_a_clock_that_steps_back(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 200)
    world = BackwardsWorld()
    for n in range(12):
        audit = Journals(tmp_path, world).audit
        audit.record("request_forwarded" if n % 3 else "paired", reason=str(n), chat_id=f"chat{n % 2}")
        assert reasons(await audit.query()) == [str(each) for each in range(n + 1)]
    assert reasons(await audit.query(limit=2)) == ["10", "11"]
    assert reasons(await audit.query(type="paired", chat_id="chat1")) == ["3", "9"]


async def test_details_are_merged_in_but_kept_out_of_the_shared_log(audit, tmp_path):
    audit.record("tool_execute_start", chat_id="chat", tool="run_shell", details={"command": "ls diary"})
    audit.record("tool_execute_start", details={"command": "diary of no chat"})
    audit.record("tool_execute_start", chat_id="../x", reason="\udcff", details={"command": "diary"})
    first, *others = await audit.query()
    assert first.payload == {"chat_id": "chat", "tool": "run_shell", "command": "ls diary", "sequence": 1}
    assert len(others) == 2
    assert [path.name for path in tmp_path.rglob("*.jsonl") if b"diary" in path.read_bytes()] == [
        "chat.jsonl"
    ]


@pytest.mark.parametrize(
    "template",
    [
        "curl -H 'Authorization: Basic {}' x",
        "curl -H 'x-api-key: {}' x",
        "curl -u me:{} x",
        "OPENAI_API_KEY={} make",
        "export AWS_SECRET_ACCESS_KEY='a {}'",
        "login --password {}",
        "git clone https://me:{}@example.com/x",
        "curl example.com?access_token={}&a=b",
        '{{"apiKey": "{}"}}',
        '{{"command": "TOKEN=\\"{}\\" make"}}',
        "echo sk-ant-{}",
        "echo ghp_{}",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
async def test_secrets_never_reach_the_disk(audit, tmp_path, template):
    secret = "s3cr3t" * 4
    text = template.format(secret)
    audit.record("x", chat_id="chat", reason=text, details={"command": text, "api_key": secret})
    (record,) = await audit.query()
    assert "[redacted]" in record.payload["command"]
    assert b"s3cr3t" not in all_bytes(tmp_path)


@pytest.mark.parametrize("text", ["git push -u origin main", "grep -r token src", "curl http://a:80/b@c"])
def test_ordinary_commands_are_left_alone(text):
    assert redact(text) == text


async def test_a_flood_of_routine_records_is_counted_and_displaces_nothing(audit, monkeypatch):
    monkeypatch.setattr(audit_module, "QUEUED_RECORDS", 5)
    for _ in range(20):
        audit.record("request_forwarded")
    audit.record("permission_decision")
    records = await audit.query()
    assert [r.type for r in records] == ["request_forwarded"] * 5 + ["permission_decision", "audit_overflow"]
    assert reasons(records)[-1] == "15 request_forwarded records were dropped"


@pytest.mark.parametrize("room", range(0, 1100, 70))
async def test_records_wait_out_a_full_disk_and_are_written_once(audit, tmp_path, room):
    for n in range(4):
        audit.record("x", reason=str(n), chat_id="chat", details={"command": f"c{n}"})
    with full_disk(room), pytest.raises(OperitError, match="is full"):
        await audit.write_queued()
    assert [record.payload["command"] for record in await audit.query()] == ["c0", "c1", "c2", "c3"]
    assert (await Journals(tmp_path, InlineWorld()).replayer.verify()).ok
