"""The commands that run a turn. All but `ask` are under `chat`."""

import os
from pathlib import Path

import click

from operit.api.chats import ChatDetails, DescribeChat, NewChat, SetChatModel
from operit.api.host import CLIENT_VARIABLES, RegisterProject, SetChatEnvironment
from operit.api.messages import Image
from operit.api.node import GetStatus
from operit.api.space import GetTopology
from operit.api.turns import Attach, Cancel, Resume, Send
from operit.cli.framework import Command, connected
from operit.cli.inputs import PATH, absolute, given_text, piped_text
from operit.cli.output import Output
from operit.cli.profiles import ensure_model
from operit.cli.watching import watch_turn
from operit.link.caller import Caller
from operit.link.errors import OperitError

MAX_IMAGE_BYTES = 2 << 20
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}

_image_option = click.option(
    "--image", "images", type=PATH, metavar="FILE", multiple=True, help="Attach an image. May be repeated."
)


@click.command(cls=Command)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--agent", metavar="AGENT", help="Use this agent.")
@click.option("--model", metavar="MODEL", help="Use this model.")
@_image_option
@connected
async def ask(
    node: Caller,
    out: Output,
    words: tuple[str, ...],
    agent: str | None,
    model: str | None,
    images: tuple[Path, ...],
) -> None:
    """Ask one thing, in a new chat that works in this folder.

    Piped input is added to TEXT. If the output is piped it gets only the answer, and the steps go to
    standard error.
    """
    question = " ".join(words)
    text = given_text("-") if question == "-" else f"{question}\n\n{piped_text()}".rstrip("\n")
    attached = tuple(map(_image, images))
    if not text.strip():
        raise click.UsageError("There is nothing to ask: TEXT is empty.")
    await ensure_model(node, out, model)
    # A node without storage runs no turns, so its folders and variables mean nothing to the chat.
    runs_here = (await node.call(GetStatus())).storage
    project = (await node.call(RegisterProject(absolute(Path())))).name if runs_here else None
    chat_id = (await node.call(NewChat(agent=agent, project=project))).chat_id
    if model:
        await node.call(SetChatModel(chat_id, model))
    if runs_here:
        await _lend_environment(node, chat_id)
    await watch_turn(node, out, Send(chat_id, text, attached), answer_alone=True)


@click.command(cls=Command)
@click.argument("chat")
@click.argument("text")
@click.option("--detach", is_flag=True, help="Return once the turn has started.")
@click.option("--queue", is_flag=True, help="If a turn is running, add this to it.")
@_image_option
@connected
async def send(
    node: Caller, out: Output, chat: str, text: str, detach: bool, queue: bool, images: tuple[Path, ...]
) -> None:
    """Send a message, and watch the turn. Ctrl-C cancels it."""
    text, attached = given_text(text), tuple(map(_image, images))
    chat_id = await _prepare(node, out, chat)
    await watch_turn(node, out, Send(chat_id, text, attached, queue), detach=detach)


@click.command(cls=Command)
@click.argument("chat")
@click.option("--after", metavar="CURSOR", help="Start after this event.")
@connected
async def attach(node: Caller, out: Output, chat: str, after: str | None) -> None:
    """Watch the running or latest turn. Ctrl-C cancels it."""
    # By id, or "last" could mean another chat by the time that Ctrl-C is pressed.
    await watch_turn(node, out, Attach((await node.call(DescribeChat(chat))).chat_id, after))


@click.command(cls=Command)
@click.argument("chat")
@connected
async def resume(node: Caller, out: Output, chat: str) -> None:
    """Go on with an interrupted turn."""
    await watch_turn(node, out, Resume(await _prepare(node, out, chat)))


@click.command(cls=Command)
@click.argument("chat")
@connected
async def cancel(node: Caller, out: Output, chat: str) -> None:
    """Stop the running turn, on whichever device it is."""
    cancellation = await node.call(Cancel(chat))
    out.done(cancellation.detail, cancellation)


async def _prepare(node: Caller, out: Output, chat: str) -> str:
    details = await node.call(DescribeChat(chat))
    if out.may_prompt and details.status == "unfinished":
        await _confirm_takeover(node, out, details)
    if (await node.call(GetStatus())).storage:
        await _lend_environment(node, details.chat_id)
    return details.chat_id


async def _confirm_takeover(node: Caller, out: Output, chat: ChatDetails) -> None:
    members = {device.node_id: device for device in (await node.call(GetTopology())).nodes}
    if not chat.binding or not (device := members.get(chat.binding.node_id)) or device.reachable:
        return
    out.aside.say(
        f"This chat was in mid-turn on {device.name}, which can't be reached. "
        "It may have run, or still be running, steps that aren't shown here."
    )
    if not click.confirm("Take over on this device? (No waits for it.)", err=True):
        raise OperitError(
            "NODE_UNREACHABLE",
            f"Nothing was sent. Try again once `operit nodes` shows {device.name} as reachable.",
        )


async def _lend_environment(node: Caller, chat_id: str) -> None:
    variables = {name: os.environ[name] for name in CLIENT_VARIABLES if name in os.environ}
    await node.call(SetChatEnvironment(chat_id, variables))


def _image(path: Path) -> Image:
    if not (kind := _IMAGE_TYPES.get(path.suffix.lower())):
        raise OperitError("BAD_IMAGE", f"{path} is not a PNG, JPEG, GIF or WebP image. Convert it to one.")
    with path.open("rb") as file:
        data = file.read(MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise OperitError("TOO_LARGE", f"{path} is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
    return Image(f"image/{kind}", data)
