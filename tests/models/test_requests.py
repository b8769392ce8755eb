import json
from collections.abc import Iterator
from functools import cache

import msgspec
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from operit.api.messages import Image, Message, ToolCall, ToolSpec
from operit.api.presets import PRESETS
from operit.models.history import IMAGE_MARK, NOTICE_MARK
from operit.models.provider import Endpoint, Piece, Prompt
from tests.models.servers import (
    ANTHROPIC,
    HELLO,
    KEY,
    OK,
    OPENAI,
    Server,
    anthropic_stream,
    block,
    call_piece,
    delta,
    openai_stream,
    refused,
    text_block,
    thinking_block,
    tool_block,
)

PNG = Image("image/png", b"\x89PNG")
TOOLS = [ToolSpec("run", "Run it.", '{"type": "object", "properties": {"n": {"type": "integer"}}}')]
AWKWARD = Prompt(
    "Be brief.",
    [
        Message("user", "Look", (PNG,)),
        Message("assistant"),
        Message(
            "assistant",
            "\n",
            calls=(ToolCall("functions.run:0", "run", '{"n": 1}'), ToolCall("x" * 99, "no such!", '{"n')),
        ),
        Message("tool", "", (PNG,), call_id="functions.run:0"),
        Message("notice", "The device changed."),
        Message("tool", "Broken JSON", call_id="x" * 99, ok=False),
    ],
    TOOLS,
)
both_apis = pytest.mark.parametrize("endpoint", [OPENAI, ANTHROPIC], ids=lambda endpoint: endpoint.api)


@cache
def sdk_type(api):
    shape = {"openai": CompletionCreateParamsStreaming, "anthropic": MessageCreateParamsStreaming}[api]
    return pydantic.TypeAdapter(shape)


def as_the_sdk_reads(api, body):
    """Invalid fields raise, and unknown ones go missing."""

    def drawn(value):  # pydantic checks an Iterable only as it is consumed
        if isinstance(value, dict):
            return {key: drawn(item) for key, item in value.items()}
        return [drawn(item) for item in value] if isinstance(value, list | Iterator) else value

    return drawn(sdk_type(api).validate_python(body))


async def sent(endpoint, prompt):
    server = Server(OK[endpoint.api])
    await server.ask(endpoint, prompt)
    return server.bodies[0]


def after(*replies):
    messages = [Message("user", "Go")]
    for reply in replies:
        messages += [reply, *(Message("tool", "done", call_id=call.id) for call in reply.calls)]
    return Prompt("", [*messages, Message("user", "More")], TOOLS)


@both_apis
@pytest.mark.parametrize("prompt", [HELLO, AWKWARD, Prompt("", [Message("assistant", "Hi")], [])])
async def test_requests_fit_the_vendors_own_types(endpoint, prompt):
    body = await sent(endpoint, prompt)
    assert as_the_sdk_reads(endpoint.api, body) == body


@both_apis
async def test_the_vendors_types_refuse_a_wrong_message(endpoint):
    body = await sent(endpoint, HELLO)
    body["messages"][-1]["content"] = [{"type": "text"}]
    with pytest.raises(pydantic.ValidationError):
        as_the_sdk_reads(endpoint.api, body)


@both_apis
async def test_a_folder_name_that_is_not_utf8_can_be_in_the_system_prompt(endpoint):
    body = await sent(endpoint, Prompt("Work in caf\udce9.", HELLO.messages, []))
    assert "Work in caf\ufffd." in str(body)


async def test_an_awkward_history_for_openai():
    _, user, assistant, first, second, shown, notice = (await sent(OPENAI, AWKWARD))["messages"]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}
    assert user["content"][1] == shown["content"][1] == picture
    good, broken = assistant["tool_calls"]
    assert good["id"] == first["tool_call_id"] == "functions.run:0"
    assert broken["id"] == second["tool_call_id"] and len(broken["id"]) <= 40
    assert json.loads(broken["function"]["arguments"]) == {"invalid_json": '{"n'}
    assert notice == {"role": "user", "content": NOTICE_MARK + "The device changed."}


async def test_an_awkward_history_for_anthropic():
    _, assistant, results = (await sent(ANTHROPIC, AWKWARD))["messages"]
    good, broken = assistant["content"]
    first, second, notice = results["content"]
    assert good["id"] == first["tool_use_id"] and good["id"].isidentifier()
    assert broken["id"] == second["tool_use_id"] != good["id"]
    assert (good["input"], broken["input"]) == ({"n": 1}, {"invalid_json": '{"n'})
    assert [part["source"]["data"] for part in first["content"]] == ["iVBORw=="]
    assert second["is_error"] and not first["is_error"]
    assert notice["text"] == NOTICE_MARK + "The device changed."


async def test_anthropic_gets_four_cache_marks():
    steps = [Message("assistant", calls=(ToolCall(name, "run", "{}"),)) for name in "abc"]
    body = await sent(ANTHROPIC, Prompt("Be brief.", after(*steps).messages, TOOLS))
    ends = [body["system"], body["tools"], body["messages"][-1]["content"], body["messages"][-3]["content"]]
    assert [blocks[-1]["cache_control"] for blocks in ends] == [{"type": "ephemeral"}] * 4
    assert json.dumps(body).count("cache_control") == 4


@pytest.mark.parametrize(
    ("model", "asked"),
    [
        ("claude-opus-4-6", True),
        ("claude-sonnet-5", True),
        ("claude-sonnet-4-20250514", False),
        ("smol", False),
    ],
)
async def test_thinking_is_asked_of_models_that_adapt_it(model, asked):
    assert ("thinking" in await sent(msgspec.structs.replace(ANTHROPIC, model=model), HELLO)) == asked


async def thoughtful_reply(signature):
    stream = anthropic_stream(
        *thinking_block(0, "Hm", signature),
        *text_block(1, "First"),
        *block(2, {"type": "redacted_thinking", "data": "hidden"}),
        *tool_block(3, f"id_{signature}", "run", "{}"),
    )
    return await Server(stream).ask(ANTHROPIC)


async def test_signed_thinking_goes_back_in_its_order():
    body = await sent(ANTHROPIC, after(await thoughtful_reply("sig")))
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "text", "text": "First"},
        {"type": "redacted_thinking", "data": "hidden"},
        {"type": "tool_use", "id": "id_sig", "name": "run", "input": {}},
    ]
    assert as_the_sdk_reads("anthropic", body) == body


async def test_thinking_refused_after_the_prompt_changed_stays_dropped():
    old = await thoughtful_reply("old")
    stale = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
    server = Server(
        refused(400, stale), anthropic_stream(*thinking_block(0, "So", "new"), *text_block(1, "A"))
    )
    new = await server.ask(ANTHROPIC, after(old))
    assert [b"signature" in request.content for request in server.requests] == [True, False]
    later = await sent(ANTHROPIC, after(old, new))
    blocks = [part for turn in later["messages"] for part in turn["content"]]
    assert [part["signature"] for part in blocks if "signature" in part] == ["new"]


SIGNED = {"google": {"thought_signature": "sig"}}


async def signed_reply():
    stream = openai_stream(
        delta(reasoning_content="Hm"), call_piece("{}", "run", id="", extra_content=SIGNED)
    )
    return await Server(stream).ask()


async def test_reasoning_content_and_extra_content_go_back():
    assistant = (await sent(OPENAI, after(await signed_reply())))["messages"][1]
    assert assistant["reasoning_content"] == "Hm"
    assert assistant["tool_calls"][0]["extra_content"] == SIGNED


@both_apis
@pytest.mark.parametrize("change", [{"model": "other"}, {"url": "http://127.0.0.1:2"}])
async def test_another_provider_is_sent_nothing_native(endpoint, change):
    replies = [await signed_reply(), await thoughtful_reply("sig")]
    bare = [msgspec.structs.replace(reply, native="", reasoning="") for reply in replies]
    other = msgspec.structs.replace(endpoint, **change)
    assert await sent(other, after(*replies)) == await sent(other, after(*bare))


@pytest.mark.parametrize(("old", "new"), [('"v":1', '"v":2'), ("{", "")])
async def test_newer_or_damaged_native_data_is_left_out(old, new):
    reply = await signed_reply()
    reply = msgspec.structs.replace(reply, native=reply.native.replace(old, new))
    assert "reasoning_content" not in (await sent(OPENAI, after(reply)))["messages"][1]


@pytest.mark.parametrize(
    ("complaint", "text", "wanted"),
    [
        ("Extra inputs are not permitted: stream_options", "stream_options", False),
        ("Use /v1/responses or set reasoning_effort to 'none'.", '"reasoning_effort":"none"', True),
        ("The `reasoning_content` must be passed back to the API.", '"reasoning_content":""', True),
        ("Function call is missing a thought_signature.", "skip_thought_signature_validator", True),
    ],
)
async def test_a_server_is_given_what_it_asks_for_from_then_on(complaint, text, wanted):
    server = Server(refused(400, complaint), OK["openai"])
    for _ in range(2):
        await server.ask(OPENAI, AWKWARD)
    assert [text.encode() in request.content for request in server.requests] == [not wanted, wanted, wanted]


@both_apis
async def test_a_refused_image_does_not_end_the_chat(endpoint):
    server = Server(refused(500, "image input is not supported"), OK[endpoint.api])
    for _ in range(2):
        await server.ask(endpoint, AWKWARD)
    assert [request.content.count(b"iVBORw==") for request in server.requests] == [2, 0, 2]
    assert server.requests[1].content.count(IMAGE_MARK.encode()) == 2


@pytest.mark.parametrize(
    ("api", "url", "target", "header", "value"),
    [
        (
            "openai",
            "http://127.0.0.1:1/v1/?v=2",
            b"/v1/chat/completions?v=2",
            "authorization",
            f"Bearer {KEY}",
        ),
        ("anthropic", "http://127.0.0.1:1", b"/v1/messages", "x-api-key", KEY),
    ],
)
async def test_the_path_and_the_key(api, url, target, header, value):
    server = Server(OK[api])
    await server.ask(Endpoint(api, url, "m", KEY + "\r\n"))
    await server.ask(Endpoint(api, url, "m"))
    keyed, keyless = server.requests
    assert (keyed.url.raw_path, keyed.headers[header]) == (target, value)
    assert header not in keyless.headers


@pytest.mark.parametrize("name", PRESETS)
async def test_a_preset_makes_a_request_and_sends_a_key_only_over_tls(name):
    preset = PRESETS[name]
    server = Server(OK[preset.api])
    await server.ask(Endpoint(preset.api, preset.url, preset.model))
    url = server.requests[0].url
    assert url.scheme == "https" if preset.key_env else url.host == "127.0.0.1"


@pytest.mark.parametrize("value", [OPENAI, AWKWARD, Piece("reasoning", "切换")])
def test_the_interface_survives_messagepack(value):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=type(value)) == value
