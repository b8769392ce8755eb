"""Markdown that arrives in pieces. A finished block is drawn once; only the last one is drawn again."""

import io
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from operit.cli.terminal.scrollback import Line
from operit.cli.text import harmless, plain

REDRAWN_CHARACTERS = 4000  # about a screenful: no more of an unfinished block could be seen
INDENT = "  "

# Without HTML, which rich would drop, and `Vec<T>` with it. An image is then a link, so its address shows.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("image")
# The terminal's own colours and no backgrounds, so that it reads on light themes as well as dark.
_THEME = Theme(
    {
        "markdown.code": "cyan",
        "markdown.code_block": "none",
        "markdown.block_quote": "italic",
        "markdown.list": "none",
        "markdown.link": "underline",
        "markdown.link_url": "dim",
        "markdown.h1": "bold underline",
        **{f"markdown.h{level}": "bold" for level in range(2, 7)},
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
    }
)
_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}  # all to the left


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_light", word_wrap=True)


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.box, table.show_edge = box.SIMPLE_HEAD, False
            for column in table.columns:
                column.overflow = "fold"  # the default cuts long words short
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


class MarkdownStream:
    def __init__(self) -> None:
        self._pieces: list[str] = []

    def feed(self, text: str) -> None:
        self._pieces.append(text)

    def take_finished(self, columns: int, *, ended: bool = False) -> list[list[Line]]:
        """The blocks that no later text can change."""
        text = self._text()
        # Half a line can look like the start of a block that it isn't: "-" of "-5 degrees".
        blocks = _blocks(text if ended else text[: text.rfind("\n") + 1])
        if ended:
            self._pieces = []
        elif blocks:
            first_line = (blocks.pop()[0].map or [0])[0]
            self._pieces = [text.split("\n", first_line)[-1]]
        return [_drawn(block, columns) for block in blocks]

    def unfinished(self, columns: int) -> list[list[Line]]:
        text = self._text()
        if len(text) > REDRAWN_CHARACTERS:
            # Its first lines say what it is: code in some language, or a table.
            opening = text[: REDRAWN_CHARACTERS // 10].split("\n")[:-1][:2]
            text = "\n".join([*opening, text[-REDRAWN_CHARACTERS:]])
        return [_drawn(block, columns) for block in _blocks(text)]

    def _text(self) -> str:
        text = "".join(self._pieces)
        # A CR LF may come in two pieces, and must not become two line ends.
        return plain(text.removesuffix("\r"))


def _blocks(text: str) -> list[list[Token]]:
    blocks: list[list[Token]] = []
    for token in _PARSER.parse(harmless(text)):
        if token.level == 0 and token.nesting >= 0:
            blocks.append([])
        blocks[-1].append(token)
        for child in token.children or ():
            if child.type == "softbreak":  # in a chat, a line ends where its writer ended it
                child.type = "hardbreak"
    return blocks


def _drawn(block: Sequence[Token], columns: int) -> list[Line]:
    markdown = _Markdown("", hyperlinks=False)
    markdown.parsed = list(block)
    console = Console(file=io.StringIO(), width=max(columns - len(INDENT) - 1, 10), theme=_THEME)
    lines = [
        # Made harmless again, because "&#x202e;" has become a character meanwhile.
        _trimmed([("", INDENT), *((_style(it.style), harmless(it.text)) for it in segments)])
        for segments in console.render_lines(markdown, pad=False)
    ]
    while lines and not lines[0]:
        del lines[0]
    while lines and not lines[-1]:
        del lines[-1]
    return lines


def _trimmed(line: Line) -> Line:
    while line and not line[-1][1].strip():
        line.pop()
    return [*line[:-1], (line[-1][0], line[-1][1].rstrip())] if line else []


@cache
def _style(style: Style | None) -> str:
    if style is None:
        return ""
    words = [name for name in ("bold", "dim", "italic", "underline", "strike") if getattr(style, name)]
    colour = style.color.name.removeprefix("bright_") if style.color else ""
    return " ".join([*words, f"ansi{colour}"] if colour in _COLOURS else words)
