"""What every chat starts from: memories, USER.md and settings."""

from collections.abc import AsyncIterator
from pathlib import Path

import click

from operit.api.files import PutFiles, Upload
from operit.api.settings import AddMemory, GetConfig, ListConfig, ListMemories, RemoveMemory, SetConfig
from operit.cli.framework import Group, connected
from operit.cli.inputs import PATH, edited, file_text, given_text
from operit.cli.output import Output, dim
from operit.cli.text import plain, short
from operit.cli.transfer import read_small
from operit.link.caller import Caller
from operit.store.layout import USER_NOTES


@click.group(cls=Group)
def memory() -> None:
    """Manage what the agent remembers across chats."""


@memory.command("add")
@click.argument("text")
@connected
async def add_memory(node: Caller, out: Output, text: str) -> None:
    """Remember something."""
    added = await node.call(AddMemory(given_text(text)))
    out.done(f"Remembered, as {short(added.id)}.", added)


@memory.command("list")
@connected
async def list_memories(node: Caller, out: Output) -> None:
    """List the memories."""
    await _show_memories(node, out, "", "There are no memories.")


@memory.command("search")
@click.argument("text")
@connected
async def search_memories(node: Caller, out: Output, text: str) -> None:
    """Find the memories that hold some text."""
    await _show_memories(node, out, given_text(text), "No memory holds that text.")


async def _show_memories(node: Caller, out: Output, search: str, empty: str) -> None:
    memories = await node.call(ListMemories(search))
    out.data(memories)
    for it in memories:
        out.labelled(dim(f"{short(it.id)} "), plain(it.text), indent=len(short(it.id)) + 2)
    if not memories:
        out.say(empty)


@memory.command("remove")
@click.argument("memory_id", metavar="ID")
@connected
async def remove_memory(node: Caller, out: Output, memory_id: str) -> None:
    """Forget a memory."""
    removed = await node.call(RemoveMemory(memory_id))
    out.done(f"Forgot: {removed.text}", removed)


@click.group(cls=Group)
def user() -> None:
    """Tell the agent about yourself, in USER.md."""


@user.command("show")
@connected
async def show_notes(node: Caller, out: Output) -> None:
    """Print USER.md."""
    text = await read_small(node, USER_NOTES.path) or ""
    out.data({"text": text})
    if text:
        out.line(plain(text).rstrip("\n"))
    elif not out.json:
        out.aside.hint("It is empty. Write it", "user edit")


@user.command("set")
@click.argument("path", metavar="FILE", type=PATH)
@connected
async def set_notes(node: Caller, out: Output, path: Path) -> None:
    """Replace USER.md with a file, or with "-", standard input."""
    await _save_notes(node, out, file_text(path))


@user.command("edit")
@connected
async def edit_notes(node: Caller, out: Output) -> None:
    """Open USER.md in your editor."""
    if not out.may_prompt:
        raise click.UsageError("An editor needs a terminal. Use `operit user set FILE`.")
    await _save_notes(node, out, edited(await read_small(node, USER_NOTES.path) or ""))


async def _save_notes(node: Caller, out: Output, text: str) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        if text:
            yield text.encode()
        yield b""

    await node.push(PutFiles(USER_NOTES.path, [Upload("")]), chunks())
    out.done("Saved USER.md. Every chat reads it, on every device.")


@click.group(cls=Group)
def config() -> None:
    """Read and change settings.

    Keys under "user." are free-form, and sync.
    """


@config.command("list")
@connected
async def list_settings(node: Caller, out: Output) -> None:
    """List the settings."""
    settings = await node.call(ListConfig())
    out.data(settings)
    out.table(["KEY", "VALUE"], [[it.key, it.value] for it in settings], "Nothing is set.")


@config.command("get")
@click.argument("key")
@connected
async def get_setting(node: Caller, out: Output, key: str) -> None:
    """Print one setting's value."""
    setting = await node.call(GetConfig(key))
    out.data(setting)
    out.line(setting.value)


@config.command("set")
@click.argument("key")
@click.argument("value")
@connected
async def set_setting(node: Caller, out: Output, key: str, value: str) -> None:
    """Change a setting."""
    setting = await node.call(SetConfig(key, value))
    out.done(f"{setting.key} is now {setting.value!r}.", setting)


@config.command("unset")
@click.argument("key")
@connected
async def unset_setting(node: Caller, out: Output, key: str) -> None:
    """Remove a setting, or put it back to its default."""
    setting = await node.call(SetConfig(key, None))
    out.done(f"Unset {setting.key}.", setting)
