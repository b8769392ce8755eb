"""The end of docs/cli.md is generated from the commands. `python -m tests.cli.test_reference` rewrites it."""

import inspect
import re
from pathlib import Path

import click

import operit
from operit.cli.framework import GLOBAL_OPTIONS
from operit.cli.program import SECTIONS, program

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
_CLICKS_NOTE = r"  \[.*\]$"
MARK = "<!-- The rest is generated: python -m tests.cli.test_reference -->\n"


def commands(parent):
    for name in parent.command.list_commands(parent):
        context = click.Context(parent.command.get_command(parent, name), parent, name)
        yield context
        if isinstance(context.command, click.Group):
            yield from commands(context)


def all_commands():
    return list(commands(click.Context(program, info_name="operit")))


def prose(command):
    paragraphs = [*inspect.cleandoc(f"{command.help}").split("\n\n"), command.epilog or ""]
    return [
        f"```text{text[1:]}\n```" if text.startswith("\b") else " ".join(text.split())
        for text in paragraphs
        if text
    ]


def row(context):
    command = context.command
    arguments = [
        piece
        for it in command.params
        if isinstance(it, click.Argument)
        for piece in it.get_usage_pieces(context)
    ]
    records = [
        it.get_help_record(context)
        for it in command.params
        if it not in GLOBAL_OPTIONS and isinstance(it, click.Option)
    ]
    notes = [" ".join(text for text in prose(command) if not text.startswith("```"))]
    notes += [f"`{flags}` {re.sub(_CLICKS_NOTE, '', about)}" for flags, about in filter(None, records)]
    usage = " ".join([context.command_path.removeprefix("operit "), *arguments])
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{usage}`", "<br>".join(notes))) + " |"


def reference():
    lines, contexts = [], all_commands()
    header = ["", "| command | what it does |", "|---|---|"]
    for title, names in SECTIONS.items():
        lines += ["", f"## {title}"]
        tops = [it for it in contexts if it.parent.parent is None and it.info_name in names]
        if alone := [it for it in tops if not isinstance(it.command, click.Group)]:
            lines += [*header, *map(row, alone)]
        for group in (it for it in tops if it not in alone):
            lines += ["", f"### {group.info_name}", "", " ".join(prose(group.command))]
            lines += [*header, *(row(it) for it in contexts if it.parent is group)]
    return "\n".join(lines) + "\n"


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8").partition(MARK)[2] == reference()


def test_every_command_and_option_is_explained():
    for context in all_commands():
        assert context.command.help, context.command_path
        assert set(GLOBAL_OPTIONS) <= set(context.command.params), context.command_path
        for option in context.command.params:
            assert not isinstance(option, click.Option) or option.help or option.hidden, option.name


def test_every_command_that_a_message_suggests_exists():
    known = {context.command_path: context.command for context in all_commands()}
    suggested = {
        (path.name, *found)
        for path in Path(operit.__file__).parent.rglob("*.py")
        for found in re.findall(r"`(operit [a-z]+)( [a-z][a-z-]*)?", path.read_text(encoding="utf-8"))
    }
    assert len(suggested) > 20
    assert not [
        (file, first + second)
        for file, first, second in suggested
        if first not in known or (isinstance(known[first], click.Group) and first + second not in known)
    ]


if __name__ == "__main__":
    PAGE.write_text(
        PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + reference(), encoding="utf-8"
    )
