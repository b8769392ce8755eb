"""The program in a pseudo-terminal, and its screen as a person would see it."""

import os
import re
import select
import time

import pyte
import pytest

from tests.cli.harness import WAIT_SECONDS

termios = pytest.importorskip("termios")
ENTER, UP, TAB, CTRL_C, CTRL_D, ALT_ENTER = "\r", "\x1b[A", "\t", "\x03", "\x04", "\x1b\r"
ESCAPE = "\x1b"


class _Screen(pyte.Screen):
    def __init__(self, columns, rows):
        self.scrollback = []
        super().__init__(columns, rows)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()

    def rewrap(self, columns):
        """As most terminals do, and pyte doesn't: a row that no longer fits becomes several."""
        rows, (x, y) = [], (self.cursor.x, self.cursor.y)
        for index in range(self.lines):
            if index == y:
                cursor = len(rows) + x // columns + 1, x % columns + 1
            row = self.row(index)
            rows += [row[start : start + columns] for start in range(0, len(row) or 1, columns)]
        self.resize(columns=columns)
        self.erase_in_display(2)
        for index, row in enumerate(rows[: self.lines]):
            self.cursor_position(index + 1, 1)
            self.draw(row)
        self.cursor_position(*cursor)


class Terminal:
    def __init__(self, device, *arguments, cwd=None, **env):
        self._fd, self._far_end = os.openpty()
        termios.tcsetwinsize(self._fd, (24, 80))
        self._modes = termios.tcgetattr(self._far_end)
        self.screen, self.received = _Screen(80, 24), b""
        self._stream = pyte.ByteStream(self.screen)
        self.process = device.spawn(
            *arguments,
            env={"TERM": "xterm", "XTERM_VERSION": "", "NO_COLOR": "", "COLUMNS": "", **env},
            cwd=cwd or device.workspace,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._far_end),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)
        os.close(self._far_end)

    @property
    def text(self):
        rows = map(self.screen.row, range(self.screen.lines))
        return "\n".join([*self.screen.scrollback, *rows]).rstrip() + "\n"

    def type(self, *keys):
        os.write(self._fd, "".join(keys).encode())

    def resize(self, columns):
        """For a screen that has room to spare, and on which nothing is moving."""
        while self._read(0):
            pass
        self.screen.rewrap(columns)
        termios.tcsetwinsize(self._fd, (24, columns))

    def enter(self, text):
        self.type(text, ENTER)

    def until(self, holds):
        deadline = time.monotonic() + WAIT_SECONDS
        while not holds():
            assert time.monotonic() < deadline, self.text
            self._read(0.05)

    def shows(self, *texts):
        self.until(lambda: all(text in self.text for text in texts))

    def ready(self):
        self.shows("───\n›")
        return self

    def idle(self):
        """A reply is on the screen before it is stored and its turn has ended. This waits for both."""
        self.until(lambda: not re.search(r" · \d+ s\b", self.text) and "───\n›" in self.text)

    def ended(self):
        """Its exit status. It must have left the terminal as it found it."""
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        assert termios.tcgetattr(self._far_end) == self._modes
        return self.process.returncode

    def _read(self, seconds):
        if ready := select.select([self._fd], [], [], seconds)[0]:
            data = os.read(self._fd, 1 << 16)
            self.received += data
            self._stream.feed(data)
        return ready
