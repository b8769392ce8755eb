"""The project's checks. `tools/check` runs the default ones; `tools/check -s NAME` runs another."""

import os
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "none"  # they all use the one environment that `tools/check` makes


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and the import layers."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """mypy --strict, for each target system."""
    import trio

    # trio-typing's stubs are older than Trio's own annotations, and would hide them.
    for stubs in ("trio-stubs", "outcome-stubs"):
        shutil.rmtree(Path(trio.__file__).parent.parent / stubs, ignore_errors=True)
    for platform in ("linux", "darwin", "win32"):
        session.run("mypy", "--platform", platform, "--cache-dir", f".mypy_cache/{platform}")


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite. Arguments after `--` go to pytest."""
    session.run("pytest", "-q", "-n", str(min(os.cpu_count() or 1, 8)), *session.posargs)
