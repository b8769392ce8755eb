"""The command line."""

from operit.cli.program import main

__all__ = ["main"]
