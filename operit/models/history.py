"""Makes a history sendable, whichever model wrote it and however badly."""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from operit.api.messages import Message

NOTICE_MARK = "[Notice from Operit, not from the user] "
IMAGE_MARK = "[An image was left out, because the model's server refused it.]"

_OBJECT = msgspec.json.Decoder(dict)
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def arranged(messages: Sequence[Message], *, drop_images: bool) -> list[Message]:
    """Notices become marked user messages, and nothing stands between a call and its results."""
    result: list[Message] = []
    held: list[Message] = []
    for message in messages:
        if drop_images and message.images:
            message = msgspec.structs.replace(message, text=f"{message.text}\n{IMAGE_MARK}", images=())
        if message.role == "tool":
            result.append(message)
        elif message.role == "user":
            held.append(message)
        elif message.role == "notice":
            held.append(Message("user", NOTICE_MARK + message.text, message.images))
        elif message.calls or message.text.strip():  # both APIs refuse an empty reply
            result += held
            result.append(message)
            held.clear()
    return result + held


def is_json_object(text: str) -> bool:
    try:
        _OBJECT.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return True


def sendable_arguments(arguments: str) -> str:
    """Servers parse past arguments, so one broken call would otherwise end the chat for good."""
    if is_json_object(arguments):
        return arguments
    return msgspec.json.encode({"invalid_json": arguments}).decode()


def sendable_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else "invalid_tool_name"


def sendable_id(call_id: str, accepted: re.Pattern[str]) -> str:
    """A refused id becomes its digest: the same for call and result, and on every request."""
    if accepted.fullmatch(call_id):
        return call_id
    return "call_" + hashlib.blake2b(call_id.encode(), digest_size=12).hexdigest()
