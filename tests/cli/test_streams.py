"""Commands whose standard streams are closed, full, broken, left open or not UTF-8."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from operit.cli.output import json_line
from tests.cli.harness import WAIT_SECONDS, eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="its streams fail in other ways")
needs_a_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


def outcome(process):
    out, err = process.communicate()
    assert b"Traceback" not in (err or b"") and b"Exception ignored" not in (err or b"")
    return process.returncode, out, err


def test_closed_streams_are_the_null_device(laptop):
    process = laptop.spawn("config", "set", "user.closed", "yes", preexec_fn=lambda: os.closerange(0, 3))
    assert outcome(process)[0] == 0 and laptop("config", "get", "user.closed")["value"] == "yes"


@needs_a_full_device
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_output_is_named(laptop, flags):
    with Path("/dev/full").open("wb") as full:
        status, _, err = outcome(laptop.spawn("status", *flags, stdout=full))
    assert status == 1 and b"standard output" in err and b"Free some space" in err


@needs_a_full_device
def test_a_full_standard_error_changes_no_result(spare):
    with Path("/dev/full").open("wb") as full:
        assert outcome(spare.spawn("logs", "--json", stderr=full))[:2] == (0, b"[]\n")


def test_a_reader_that_has_gone_is_not_complained_of(laptop):
    reader, writer = os.pipe()
    os.close(reader)
    process = laptop.spawn("status", "--json", stdout=writer)
    os.close(writer)
    assert outcome(process) == (1, None, b"")


def test_an_input_left_open_is_waited_for_aloud_and_ctrl_c_ends_that(laptop):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = laptop.spawn("ask", "hi", stdin=subprocess.PIPE, preexec_fn=hear_ctrl_c)
    assert process.stderr.readline().startswith(b"Waiting for standard input")
    # Python acts on a signal that comes just before a blocking read only once that read returns.
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
    process.send_signal(signal.SIGINT)
    assert process.wait(WAIT_SECONDS) == 130


def test_an_encoding_that_lacks_a_character_loses_only_that(laptop):
    laptop("config", "set", "user.wide", "é长")
    process = laptop.spawn("config", "get", "user.wide", env={"PYTHONIOENCODING": "latin-1"})
    assert outcome(process)[:2] == (0, b"\xe9?\n")


def test_a_name_that_is_not_utf8_still_makes_json():
    assert json.loads(json_line({"path": "é\udcff"})) == {"path": "é?"}
