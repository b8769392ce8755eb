"""Syncthing as a peer, kept to loopback from before its first start."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
import xml.etree.ElementTree as xml
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise
from pathlib import Path

import psutil
import trio

from tools.bench.nodes import until

PROGRAM = shutil.which("syncthing")

_OFFLINE = {
    "globalAnnounceEnabled": "false",
    "localAnnounceEnabled": "false",
    "relaysEnabled": "false",
    "natEnabled": "false",
    "stunKeepaliveStartS": "0",
    "autoUpgradeIntervalH": "0",
    "urAccepted": "-1",
    "crashReportingEnabled": "false",
    "startBrowser": "false",
}
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Syncthing:
    def __init__(self, folder: Path) -> None:
        self.files = folder / "files"
        self.files.mkdir(parents=True)
        self._home, self._gui, self._address = folder / "home", _free_address(), f"tcp://{_free_address()}"
        self._environment = {**os.environ, "HOME": str(folder), "STNOUPGRADE": "1"}
        self._neighbours: list[str] = []
        generate = [PROGRAM, "generate", "--no-port-probing", "--home", self._home]
        subprocess.run(generate, env=self._environment, check=True, capture_output=True)
        config = xml.parse(self._home / "config.xml")
        for key, value in {**_OFFLINE, "listenAddress": self._address}.items():
            config.find(f"options/{key}").text = value
        config.find("gui/address").text = self._gui
        config.write(self._home / "config.xml")
        self.id, self._key = config.find("device").get("id"), config.findtext("gui/apikey")

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Syncthing"]:
        async def answers() -> bool:
            try:
                return bool(await self.call("GET", "system/ping"))
            except OSError:
                return False

        process = await trio.lowlevel.open_process(
            [PROGRAM, "serve", "--home", self._home, "--no-browser", "--no-restart"],
            env=self._environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._process = psutil.Process(process.pid)
            await until(answers)
            await self._share()
            yield self
        finally:
            process.terminate()
            with trio.CancelScope(shield=True):
                await process.wait()

    def resident_mb(self) -> list[float]:
        """Of its two processes: the monitor that was started, and the one that does the work."""
        return [each.memory_info().rss / 1e6 for each in (self._process, *self._process.children())]

    async def call(self, verb: str, path: str, body: object = None) -> dict:
        def request() -> dict:
            data = None if body is None else json.dumps(body).encode()
            url = f"http://{self._gui}/rest/{path}"
            with _NO_PROXY.open(
                urllib.request.Request(url, data, {"X-API-Key": self._key}, method=verb)
            ) as reply:
                return json.loads(reply.read() or "{}")

        return await trio.to_thread.run_sync(request)

    async def scan(self) -> None:
        await self.call("POST", "db/scan?folder=chats")

    async def link(self, other: "Syncthing") -> None:
        for side, far, address in ((other, self, "dynamic"), (self, other, other._address)):
            side._neighbours.append(far.id)
            await side.call("POST", "config/devices", {"deviceID": far.id, "addresses": [address]})
            await side._share()
        await until(lambda: self._is_connected(other))

    async def _is_connected(self, other: "Syncthing") -> bool:
        return (
            (await self.call("GET", "system/connections"))["connections"].get(other.id, {}).get("connected")
        )

    async def _share(self) -> None:
        devices = [{"deviceID": each} for each in (self.id, *self._neighbours)]
        folder = {"id": "chats", "path": str(self.files), "devices": devices, "fsWatcherEnabled": False}
        await self.call("POST", "config/folders", folder)


@asynccontextmanager
async def syncthing_line(folder: Path, count: int) -> AsyncIterator[list[Syncthing]]:
    async with AsyncExitStack() as stack:
        peers = [
            await stack.enter_async_context(Syncthing(folder / f"st{n}").running()) for n in range(count)
        ]
        for near, far in pairwise(peers):
            await far.link(near)
        yield peers
