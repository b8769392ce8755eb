"""A prompt as a request to an OpenAI-compatible Chat Completions API."""

import base64
import re
from collections.abc import Sequence

import msgspec
from msgspec import UNSET, Raw, UnsetType

from operit.api.messages import Image, Message
from operit.models.failures import Concession
from operit.models.history import arranged, sendable_arguments, sendable_id, sendable_name
from operit.models.native import origin_of, read_native
from operit.models.provider import Endpoint, Prompt
from operit.models.reply import valid_unicode

PATH = "/chat/completions"

_ACCEPTED_ID = re.compile(r".{1,40}")
# Gemini takes this in place of a signature, on a call that another model made.
_STAND_IN_SIGNATURE = Raw(b'{"google":{"thought_signature":"skip_thought_signature_validator"}}')


class _Wire(msgspec.Struct, gc=False, tag_field="type"):
    pass


class _Text(_Wire, tag="text"):
    text: str


class _Picture(_Wire, tag="image_url"):
    image_url: dict[str, str]


class _Invocation(msgspec.Struct, gc=False):
    name: str
    arguments: str


class _Call(_Wire, tag="function"):
    id: str
    function: _Invocation
    extra_content: Raw | UnsetType = UNSET


class _Signature(msgspec.Struct, gc=False):
    name: str
    description: str
    parameters: Raw


class _Tool(_Wire, tag="function"):
    function: _Signature


class _Turn(msgspec.Struct, gc=False):
    role: str
    content: str | list[_Text | _Picture]
    tool_call_id: str | UnsetType = UNSET
    tool_calls: list[_Call] | UnsetType = UNSET
    reasoning_content: str | UnsetType = UNSET
    extra_content: Raw | UnsetType = UNSET


class _Request(msgspec.Struct):
    model: str
    messages: list[_Turn]
    tools: list[_Tool] | UnsetType
    stream: bool = True
    stream_options: dict[str, bool] | UnsetType = UNSET
    reasoning_effort: str | UnsetType = UNSET


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def body(endpoint: Endpoint, prompt: Prompt, concessions: set[Concession]) -> bytes:
    origin = origin_of(endpoint)
    turns = [_Turn("system", valid_unicode(prompt.system))] if prompt.system else []
    # A result can hold only text, so its images follow the last result, on the user's side.
    shown: list[_Text | _Picture] = []
    for message in arranged(prompt.messages, drop_images=Concession.DROP_IMAGES in concessions):
        if message.role == "tool":
            call_id = sendable_id(message.call_id, _ACCEPTED_ID)
            turns.append(_Turn("tool", message.text, call_id))
            if message.images:
                shown += _parts(f"[From the result of tool call {call_id}]", message.images)
            continue
        if shown:
            turns.append(_Turn("user", shown))
            shown = []
        if message.role == "assistant":
            turns.append(_assistant(message, origin, concessions))
        else:
            content = _parts(message.text, message.images) if message.images else message.text
            turns.append(_Turn("user", content))
    if shown:
        turns.append(_Turn("user", shown))

    tools = [_Tool(_Signature(tool.name, tool.description, Raw(tool.parameters))) for tool in prompt.tools]
    request = _Request(endpoint.model, turns, tools or UNSET)
    if Concession.NO_USAGE not in concessions:
        request.stream_options = {"include_usage": True}
    if Concession.NO_EFFORT in concessions and tools:
        request.reasoning_effort = "none"
    return msgspec.json.encode(request)


def _assistant(message: Message, origin: str, concessions: set[Concession]) -> _Turn:
    turn = _Turn("assistant", message.text)
    calls = [
        _Call(
            sendable_id(call.id, _ACCEPTED_ID),
            _Invocation(sendable_name(call.name), sendable_arguments(call.arguments)),
        )
        for call in message.calls
    ]
    turn.tool_calls = calls or UNSET
    if concessions:
        if Concession.BLANK_REASONING in concessions:
            turn.reasoning_content = ""
        if Concession.STAND_IN_SIGNATURE in concessions and calls:
            calls[0].extra_content = _STAND_IN_SIGNATURE
    if native := read_native(message.native, origin):
        if native.reasoning_content:
            turn.reasoning_content = message.reasoning
        if extra := native.extra_content.get(""):
            turn.extra_content = Raw(extra)
        for call, sent in zip(message.calls, calls, strict=True):
            if extra := native.extra_content.get(call.id):
                sent.extra_content = Raw(extra)
    return turn


def _parts(text: str, images: Sequence[Image]) -> list[_Text | _Picture]:
    parts: list[_Text | _Picture] = [_Text(text)] if text else []
    for image in images:
        parts.append(
            _Picture({"url": f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"})
        )
    return parts
