"""Machines made of Linux network namespaces, joined by a cable that leads nowhere else."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

_MDNS_PORT = f":{5353:04X}"
# It says when the namespace exists, and holds it until the test's process lets go or dies.
_HOLD = ["sh", "-c", "echo made; read _"]


class Machine:
    def __init__(self, name, folder, holder, stack):
        self.name, self.pid, self._stack = name, holder.pid, stack
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        self._env = os.environ | {"HOME": str(folder), "OPERIT_HOME": str(folder / name)}
        self._env |= {"OPERIT_NO_AUTOSTART": "1", "OPERIT_IDENTITY": ""}

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def move_to(self, *addresses):
        added = [f"address add {each} dev lan {'nodad' * (':' in each)}" for each in addresses]
        self.ip("link set lo up", "link set lan up", "address flush dev lan scope global", *added)

    def start(self, listen):
        self.node = self._spawn("run", "--name", self.name, "--listen", listen)
        self._stack.callback(_end, self.node)
        self.port = int(json.loads(self.node.stdout.readline())["listen"].rpartition(":")[2])

    def stop(self):
        _end(self.node)

    def __call__(self, *arguments):
        return json.loads(self._spawn(*arguments).communicate()[0])

    def uses_mdns(self):
        return _MDNS_PORT in Path(f"/proc/{self.pid}/net/udp").read_text()

    def _spawn(self, *arguments):
        command = [*self.enter, sys.executable, "-m", "operit", "--json", *arguments]
        return subprocess.Popen(command, env=self._env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)


def _end(process):
    process.terminate()
    process.wait()
    process.stdout.close()


@contextmanager
def two_machines(folder):
    """Skips the test if this system can't make them."""

    def make(name, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen([*command, *_HOLD], text=True, **pipes))
        if not holder.stdout.readline():
            raise OSError(holder.stderr.read().strip())
        return Machine(name, folder, holder, stack)

    with ExitStack() as stack:
        try:
            laptop = make("laptop", "unshare", "--map-root-user", "--net")
            desk = make("desk", *laptop.enter, "unshare", "--net")
            laptop.ip(f"link add lan type veth peer name lan netns {desk.pid}")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces can't be made here: {error}")
        yield laptop, desk
