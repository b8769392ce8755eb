"""Real nodes in processes of their own, driven by the command line in this process."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import trio
from click.testing import CliRunner

from operit.cli import main
from operit.cli.demo.server import Step, serve_script
from operit.models.history import NOTICE_MARK

WAIT_SECONDS = 30
# A turn would go on without an MCP server that is slow to start, as any is on a busy machine.
_PATIENT_NODE = (
    "from operit.host.mcp import keeper; keeper.PATIENCE_SECONDS = 120; from operit.cli import main; main()"
)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def operit(*arguments, stdin=None, env=None):
    with CliRunner().isolation(stdin, env) as (out, err, _), pytest.raises(SystemExit) as ended:
        try:
            main([str(argument) for argument in arguments])
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            printed = out.getvalue().decode(), err.getvalue().decode()
    return Result(ended.value.code, *printed)


def eventually(check):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := check()):
        assert time.monotonic() < deadline, "still not so"
        time.sleep(0.03)
    return result


class Device:
    def __init__(self, folder, name):
        self.name, self.home, self.workspace = name, folder / name / "home", folder / name / "work"
        self.workspace.mkdir(parents=True)
        (self.workspace / "device.txt").write_text(f"on-{name}\n")
        self.env = {"HOME": str(folder / name), "OPERIT_HOME": str(self.home), "OPERIT_IDENTITY": ""}
        self.env |= {"OPERIT_NO_AUTOSTART": "1", "OPERIT_LISTEN": "127.0.0.1:0", "OPERIT_DEBUG": ""}
        self._processes = []

    def run(self, *arguments, stdin=None, **env):
        return operit(*arguments, stdin=stdin, env=self.env | env)

    def __call__(self, *arguments, **options):
        """The last JSON value of a command that must succeed."""
        result = self.run("--json", *arguments, **options)
        assert result.status == 0, result
        return result.lines[-1]

    def says(self, *arguments, **options):
        """What people see of a command that must succeed."""
        result = self.run(*arguments, **options)
        assert result.status == 0, result
        return result.out

    def refuses(self, *arguments, **options):
        result = self.run("--json", *arguments, **options)
        assert result.status == 1, result
        return result.lines[-1]["error"]["code"]

    def spawn(self, *arguments, env=None, program=("-m", "operit"), **streams):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | streams
        command = [sys.executable, *program, *map(str, arguments)]
        self._processes.append(subprocess.Popen(command, env=os.environ | self.env | (env or {}), **streams))
        return self._processes[-1]

    def launch(self):
        arguments = "run", "--json", "--name", self.name, "--workspace", self.workspace
        with (self.workspace.parent / "node.log").open("ab") as log:
            self.node = self.spawn(*arguments, program=("-c", _PATIENT_NODE), stderr=log)
        return self

    def ready(self):
        ready = json.loads(self.node.stdout.readline())
        assert "error" not in ready, ready
        self.id, self.address = ready["node_id"], ready["listen"]
        return self

    def new_chat(self, title="test"):
        return self("chat", "new", "--title", title)["chat_id"]

    def close(self):
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            try:
                process.communicate(timeout=WAIT_SECONDS)
            finally:
                process.kill()


def wait_for_file(name):
    """A command that runs until the test creates the file, on any system."""
    loop = f"[time.sleep(.02) for _ in iter(lambda: os.path.exists('{name}'), True)]"
    code = f"import os, time; print('now', 'waiting', flush=True); {loop}"
    return f'"{sys.executable}" -c "{code}"'


def read_until(process, event):
    while (value := json.loads(process.stdout.readline())).get("event") != event:
        pass
    return value


def script(*steps):
    """A message that tells the model what to do: a string to say, or a tool and its arguments."""
    return json.dumps(steps)


def shell(command, **more):
    return ["run_shell", {"command": command, **more}]


def switch(device):
    return ["switch_core", {"node_id": device}]


def _play(history):
    """Without a script, it repeats the user's message."""
    at = max(index for index, entry in enumerate(history) if entry.role == "user" and not _is_notice(entry))
    text = history[at].content
    if not isinstance(text, str):
        return Step(" ".join(part.type for part in text))
    if "[" not in text[:1]:
        return Step(f"You said: {text}")
    steps = json.JSONDecoder().raw_decode(text)[0]
    step = steps[min(sum(bool(entry.tool_calls) for entry in history[at:]), len(steps) - 1)]
    return Step(step) if isinstance(step, str) else Step(*["", *step][-3:])


def _is_notice(entry):
    return isinstance(entry.content, str) and entry.content.startswith(NOTICE_MARK)


@contextmanager
def scripted_model():
    started = threading.Event()
    handle = {}

    async def serve():
        async with trio.open_nursery() as nursery:
            handle.update(url=await nursery.start(serve_script, _play), scope=nursery.cancel_scope)
            handle.update(token=trio.lowlevel.current_trio_token())
            started.set()

    thread = threading.Thread(target=trio.run, args=(serve,))
    thread.start()
    started.wait()
    try:
        yield handle["url"]
    finally:
        handle["token"].run_sync_soon(handle["scope"].cancel)
        thread.join()
