"""Use an installed Operit as a newcomer would. Run it with that installation's Python, outside the checkout."""

import json
import os
import subprocess
import sysconfig
import tempfile
import urllib.request
from pathlib import Path
from urllib.parse import urljoin

import operit

CHECKOUT = Path(__file__).resolve().parents[1]


def try_installed(home: str) -> None:
    def run(*arguments: str) -> list[dict]:
        program = Path(sysconfig.get_path("scripts"), "operit")
        env = os.environ | {"HOME": home, "OPERIT_HOME": home, "OPERIT_LISTEN": "127.0.0.1:0"}
        printed = subprocess.check_output([program, "--json", *arguments], env=env, cwd=home, timeout=120)
        return [json.loads(line) for line in printed.splitlines()]

    installed = Path(operit.__file__).resolve().parent
    assert CHECKOUT not in installed.parents, f"{installed} is the checkout itself"
    assert (installed / "py.typed").exists()

    events = run("demo")
    assert any(event.get("event") == "handoff" for event in events), events
    assert [event["status"] for event in events if event.get("event") == "turn_finished"] == ["completed"]

    run("start")
    try:
        link = run("web", "--listen", "127.0.0.1:0")[0]["url"]
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        assert b"<title>Operit</title>" in browser.open(link).read()
        for source in (CHECKOUT / "operit" / "web" / "static").iterdir():
            assert browser.open(urljoin(link, source.name)).read(), source.name
        assert run("web", "--listen", "127.0.0.1:0", "--self-signed")[0]["fingerprint"]
        assert run("doctor")[0]["ok"]
    finally:
        run("stop")
    print(f"Operit {operit.__version__} in {installed} ran the demo and served the page.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try_installed(folder)
