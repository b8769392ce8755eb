"""What comes before a turn: a chat that works in this folder, and a look at where it is bound."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from operit.api.chats import ChatDetails, ChatSummary, DeleteChat, MoveChat, NewChat, SetChatModel
from operit.api.events import TurnStatus
from operit.api.host import ListProjects, RegisterProject, SetChatEnvironment, is_lendable
from operit.api.local_chats import NewLocalChat
from operit.api.node import GetStatus
from operit.api.space import Topology
from operit.cli.inputs import absolute
from operit.cli.text import short
from operit.link.caller import Caller
from operit.link.errors import Code, OperitError

_TAKEN_BY_FIRST_RELEASE = ("PATH", "VIRTUAL_ENV", "SSH_AUTH_SOCK")


class ChatOptions(NamedTuple):
    """What a front end was told about the chats that it starts."""

    agent: str | None
    model: str | None
    device: str | None
    local: bool


async def project_here(node: Caller, folder: Path = Path()) -> str | None:
    if (await node.call(GetStatus())).storage:
        return (await node.call(RegisterProject(absolute(folder)))).name
    # A node without storage runs no turns, so its folders mean nothing to a chat. But in a local project
    # it must refuse to start one, and not start a shared one.
    here, projects = Path(absolute(folder)), await node.call(ListProjects())
    return next((it.name for it in projects if it.local and here.is_relative_to(it.folder)), None)


async def new_chat(node: Caller, request: NewChat | NewLocalChat, device: str | None) -> ChatSummary:
    created = await node.call(request)
    if device is None:
        return created
    try:
        bound = await node.call(MoveChat(created.chat_id, device))
    except OperitError:
        # If it stayed, "last" would mean a chat that runs somewhere else. The first error is the one to show.
        with suppress(OperitError):
            await node.call(DeleteChat(created.chat_id))
        raise
    return replace(created, node_id=bound.node_id)


async def start_chat(
    node: Caller,
    agent: str | None,
    model: str | None,
    device: str | None,
    *,
    local: bool = False,
    folder: Path = Path(),
) -> str:
    request = (NewLocalChat if local else NewChat)(agent=agent, project=await project_here(node, folder))
    chat_id = (await new_chat(node, request, device)).chat_id
    if model:
        await node.call(SetChatModel(chat_id, model))
    return chat_id


async def lend_environment(node: Caller, chat_id: str) -> None:
    if not (await node.call(GetStatus())).storage:
        return
    variables = {name: value for name, value in os.environ.items() if is_lendable(name, value)}
    try:
        await node.call(SetChatEnvironment(chat_id, variables))
    except OperitError as error:
        if error.code != Code.BAD_REQUEST:
            raise
        # The node has been running since before the upgrade.
        few = {name: variables[name] for name in _TAKEN_BY_FIRST_RELEASE if name in variables}
        await node.call(SetChatEnvironment(chat_id, few))


def stranded_on(chat: ChatDetails, topology: Topology) -> str | None:
    """The name of the device that the chat was in mid-turn on, if that can't be reached."""
    if not chat.binding or chat.status != TurnStatus.UNFINISHED:
        return None
    for device in topology.nodes:
        if device.node_id == chat.binding.node_id:
            return None if device.reachable else device.name
    return f"the former member {short(chat.binding.node_id)}"


def stranded_warning(device: str) -> str:
    return (
        f"This chat was in mid-turn on {device}, which can't be reached. "
        "It may have run, or still be running, steps that aren't shown here."
    )
