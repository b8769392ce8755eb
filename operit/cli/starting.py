"""What comes before a turn: a chat that works in this folder, and a look at where it is bound."""

import os
from pathlib import Path

from operit.api.chats import ChatDetails, NewChat, SetChatModel
from operit.api.host import CLIENT_VARIABLES, RegisterProject, SetChatEnvironment
from operit.api.node import GetStatus
from operit.api.space import Device, Topology
from operit.cli.inputs import absolute
from operit.link.caller import Caller


async def project_here(node: Caller) -> str | None:
    # A node without storage runs no turns, so its folders mean nothing to a chat.
    if not (await node.call(GetStatus())).storage:
        return None
    return (await node.call(RegisterProject(absolute(Path())))).name


async def start_chat(node: Caller, agent: str | None, model: str | None) -> str:
    chat_id = (await node.call(NewChat(agent=agent, project=await project_here(node)))).chat_id
    if model:
        await node.call(SetChatModel(chat_id, model))
    return chat_id


async def lend_environment(node: Caller, chat_id: str) -> None:
    if (await node.call(GetStatus())).storage:
        variables = {name: os.environ[name] for name in CLIENT_VARIABLES if name in os.environ}
        await node.call(SetChatEnvironment(chat_id, variables))


def stranded_on(chat: ChatDetails, topology: Topology) -> Device | None:
    """The device that the chat was in mid-turn on, if that can't be reached."""
    bound = chat.binding.node_id if chat.binding and chat.status == "unfinished" else None
    return next((it for it in topology.nodes if it.node_id == bound and not it.reachable), None)


def stranded_warning(device: Device) -> str:
    return (
        f"This chat was in mid-turn on {device.name}, which can't be reached. "
        "It may have run, or still be running, steps that aren't shown here."
    )
