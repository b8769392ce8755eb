"""What happened in a simulation, for a person to read: faults, work, and what the nodes logged."""

import logging
import re
from contextlib import contextmanager
from contextvars import ContextVar

import trio

SPEAKER = ContextVar("speaker", default="")  # the device whose node the running task belongs to

_ID = re.compile(r"\b(?:[0-9a-f]{32}|[0-9a-f]{24}|[0-9a-f]{8})\b")


class Timeline(logging.Handler):
    def __init__(self):
        super().__init__(logging.INFO)
        self.moments = []  # (time, who, what)
        self._names = {}

    def note(self, who, what):
        self.moments.append((trio.current_time(), str(who), what))

    def name(self, key, name):
        """Show a node's or a chat's id as this."""
        self._names[key] = self._names[key[:8]] = name

    def emit(self, record):
        self.note(SPEAKER.get(), f"  log: {record.getMessage()}")

    @contextmanager
    def listening(self):
        logger = logging.getLogger("operit")
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)

    def readable(self, text):
        return _ID.sub(lambda found: self._names.get(found[0], found[0]), text)

    def __str__(self):
        return "\n".join(f"{at:8.3f}  {who:<5} {self.readable(what)}" for at, who, what in self.moments)
