"""Finished output, on its way to the terminal's scrollback."""

from collections.abc import Iterable

from operit.cli.output import Output, Part, Styled
from operit.cli.text import harmless

# A prompt_toolkit style and its text. The two never mix, so no text can be taken for a style.
Fragment = tuple[str, str]
Line = list[Fragment]


def fragment(part: Part) -> Fragment:
    if isinstance(part, str):
        return "", harmless(part)
    return _style(part), harmless(part.text)


def line_of(*parts: Part) -> Line:
    return [fragment(part) for part in parts]


def _style(part: Styled) -> str:
    words = (part.colour and f"ansi{part.colour}", part.bold and "bold", part.dim and "dim")
    return " ".join(word for word in words if word)


class Scrollback(Output):
    """An `Output` that holds its words until the next frame, so all that commands print works here too."""

    def __init__(self, program: str) -> None:
        super().__init__(json=False, program=program)
        self._held: list[Fragment] = []
        self._ending = "\n\n"  # the last two characters written

    @property
    def aside(self) -> "Scrollback":
        return self

    @property
    def after_gap(self) -> bool:
        return self._ending == "\n\n"

    def write(self, *parts: Part) -> None:
        self._hold(map(fragment, parts))

    def add(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._hold([*line, ("", "\n")])

    def gap(self) -> None:
        """One empty line, however often it is asked for."""
        if not self.after_gap:
            self.line()

    def take(self) -> list[Fragment]:
        held, self._held = self._held, []
        return held

    def _hold(self, fragments: Iterable[Fragment]) -> None:
        for style, text in fragments:
            self._held.append((style, text))
            self._ending = (self._ending + text[-2:])[-2:]
