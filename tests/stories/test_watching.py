"""A turn outlives its watcher, and can be steered from anywhere."""

import pytest
import trio

from operit.api.chats import DeleteChat, MoveChat
from operit.api.turns import Attach, Cancel, Resume, Send
from tests.sim.model import fail, say, script, switch, together, work

WORDS = " ".join(f"w{number}" for number in range(20))


def told(events):
    """What a client has been shown, however the text was cut into pieces."""
    parts = []
    for event in events:
        if event.event in ("text", "reasoning"):
            parts += [(event.event, character) for character in event.text]
        else:
            parts.append((event.event, event.cursor, event.node_id))
    return parts


async def test_every_cursor_resumes_with_no_gap_or_repeat_on_every_member(sim):
    devices = laptop, _, _ = await sim.line("laptop", "relay", "server")
    chat = await laptop.new_chat()
    steps = (
        together(work("a"), work("b")),
        switch("server"),
        say("one two three", pause=0.1, reasoning="let me think"),
    )
    whole = (await laptop.turn(chat, *steps)).events
    await sim.settle(*devices)

    for index, event in enumerate(whole):
        rest = await devices[index % 3].watch(Attach(chat, event.cursor)).rest()
        assert told(whole[: index + 1] + rest.events) == told(whole) and not rest.error


async def test_a_dead_client_frees_every_hop_and_comes_back_to_the_live_tail(sim):
    laptop, relay, server = await sim.line("laptop", "relay", "server")
    await laptop(MoveChat(chat := await laptop.new_chat(), "server"))
    first = laptop.begin(chat, say(WORDS, pause=1))
    await first.until("text", 3)
    first.scope.cancel()
    await trio.sleep(3)
    assert (await relay.status()).open.forwarded == 0 and (await server.status()).open.executions == 1

    second = await relay.watch(Attach(chat, first.events[-1].cursor)).rest()

    assert first.reply + second.reply == WORDS and len(second.of("text")) > 10


async def test_a_stream_gets_its_executor_back_after_a_short_cut(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(await laptop.new_chat(), switch("server"), say(WORDS, pause=1))
    await turn.until("text", 2)
    sim.cable(laptop, server).cut()
    await trio.sleep(4)
    sim.cable(laptop, server).mend()
    assert (await turn.rest()).reply == WORDS and turn.status == "completed"


async def test_a_stream_gives_up_after_15_seconds_and_never_takes_over(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(chat := await laptop.new_chat(), switch("server"), work("a", 60), say("ok"))
    await turn.until("tool_call", 2)
    sim.cable(laptop, server).cut()
    cut_at = trio.current_time()

    assert (await turn.rest()).status == "NODE_UNREACHABLE"
    assert 15 <= trio.current_time() - cut_at < 16
    assert (await laptop.watch(Attach(chat)).rest()).status == "NODE_UNREACHABLE"
    assert await laptop.bound(chat) == server.id


@pytest.mark.parametrize("loss", ["a short cut", "a crash"])
async def test_an_edge_gets_its_stream_back_when_the_member_that_acts_for_it_is_lost(sim, loss):
    laptop, server, phone = await sim.line("laptop", "server", "phone", roles={"phone": "edge"})
    turn = phone.begin(await phone.new_chat(), switch("laptop"), say(WORDS, pause=1))
    await turn.until("text", 2)
    if loss == "a crash":
        await server.crash()
        await sim.pair(laptop, phone)
    else:
        sim.cable(server, phone).cut()
        await trio.sleep(4)
        sim.cable(server, phone).mend()
    assert (await turn.rest()).reply == WORDS and turn.status == "completed"


async def test_an_edge_is_not_blamed_for_a_cursor_when_its_next_member_has_never_heard_of_the_turn(sim):
    laptop, server, phone = await sim.line("laptop", "server", "phone", roles={"phone": "edge"})
    chat = await laptop.new_chat()
    await sim.settle(laptop, server)
    sim.cable(laptop, server).cut()
    turn = phone.begin(chat, say(WORDS, pause=1))
    await turn.until("text", 2)
    await server.crash()
    await sim.pair(laptop, phone)

    assert (await turn.rest()).status == "NODE_UNREACHABLE"


async def test_an_edges_stream_gives_up_after_15_seconds_too(sim):
    laptop, phone = await sim.line("laptop", "phone", roles={"phone": "edge"})
    turn = phone.begin(await phone.new_chat(), work("a", 60), say("ok"))
    await turn.until("tool_call")
    sim.cable(laptop, phone).cut()
    cut_at = trio.current_time()

    assert (await turn.rest()).status == "NODE_UNREACHABLE"
    assert 15 <= trio.current_time() - cut_at < 16


async def test_a_finished_turn_replays_while_its_device_is_away(sim):
    laptop, server = await sim.line("laptop", "server")
    await laptop.turn(chat := await laptop.new_chat(), switch("server"), say("done"))
    await server.stop()
    assert (await laptop.watch(Attach(chat)).rest()).reply == "done"


@pytest.mark.parametrize("cursor", ["nonsense", "a" * 24 + ".0.0.0.0.0", "x.1.2.3.4.-5"])
async def test_a_bad_cursor_is_refused(sim, cursor):
    (laptop,) = await sim.line("laptop")
    await laptop.turn(chat := await laptop.new_chat(), say("ok"))
    assert (await laptop.watch(Attach(chat, cursor)).rest()).status == "BAD_CURSOR"


async def test_a_busy_chat_refuses_a_plain_send_and_writes_nothing(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(chat := await laptop.new_chat(), work("a", 5), say("ok"))
    await turn.until("tool_call")
    await sim.settle(laptop, server)
    before = await laptop.digest()

    assert (await server.watch(Send(chat, "me too")).rest()).status == "CHAT_BUSY"
    assert (await server.watch(Resume(chat)).rest()).status == "CHAT_BUSY"
    assert await laptop.digest() == before


@pytest.mark.parametrize("delay_ms", range(0, 64, 3))
async def test_a_queued_message_reaches_the_model_once_whenever_it_meets_a_switch(sim, delay_ms):
    laptop, server = await sim.line("laptop", "server")
    chat = await laptop.new_chat()
    await sim.settle(laptop, server)
    turn = laptop.begin(chat, work("a", 0.01), switch("server"), work("b", 1), say("ok"))
    await turn.until("turn_started")
    await trio.sleep(delay_ms / 1000)

    queued = await server.watch(Send(chat, "and be quick", queue=True)).rest()

    assert (await turn.rest()).status == queued.status == "completed"
    assert queued.events[0].event == "queued" and sim.ran() == ["a on laptop", "b on server"]
    assert [each.text for each in sim.model.requests[-1].prompt.messages].count("and be quick") == 1


async def test_a_message_queued_during_the_last_reply_gets_an_answer(sim):
    (laptop,) = await sim.line("laptop")
    turn = laptop.begin(chat := await laptop.new_chat(), say("one two", pause=1))
    await turn.until("text")
    await laptop.watch(Send(chat, script(say("three")), queue=True)).rest()
    assert (await turn.rest()).reply == "one twothree" and len(turn.of("turn_finished")) == 1


async def test_cancel_from_a_third_device_stops_the_tool_and_pairs_every_call(sim):
    laptop, relay, _ = await sim.line("laptop", "relay", "server")
    turn = laptop.begin(
        chat := await laptop.new_chat(), switch("server"), together(work("a", 600), work("b"))
    )
    await turn.until("tool_call", 3)
    await trio.sleep(1)

    assert (await relay(Cancel(chat))).status == "cancelled"

    assert (await turn.rest()).status == "cancelled"
    assert turn.outputs() == ["The user cancelled; outcome unknown.", "Not run: the user cancelled."]
    assert sim.ran() == ["a on server"] and not sim.tool_runs[0].finished
    assert (await relay(Cancel(chat))).status == "idle"


async def test_cancel_keeps_the_words_that_were_shown(sim):
    (laptop,) = await sim.line("laptop")
    turn = laptop.begin(chat := await laptop.new_chat(), say(WORDS, pause=1))
    await turn.until("text", 3)
    await laptop(Cancel(chat))
    assert (await laptop.texts(chat))[-1] == (await turn.rest()).reply == "w0 w1 w2"


async def test_an_offline_cancel_takes_nothing_over_and_lands_when_the_link_returns(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(chat := await laptop.new_chat(), switch("server"), work("a", 600), work("b"))
    await turn.until("tool_call", 2)
    await sim.settle(laptop, server)
    sim.cable(laptop, server).cut()
    await trio.sleep(1)

    cancellation = await laptop(Cancel(chat))
    assert cancellation.status == "requested" and "may still be running on server" in cancellation.detail
    sim.cable(laptop, server).mend()
    await trio.sleep(20)

    assert (await laptop.describe(chat)).status == "cancelled" and await laptop.bound(chat) == server.id
    assert sim.ran() == ["a on server"]


async def test_a_failed_turn_says_why_and_can_be_resumed(sim):
    (laptop,) = await sim.line("laptop")
    sim.model.intercept = lambda _: fail("MODEL_AUTH")
    turn = await laptop.begin(chat := await laptop.new_chat(), say("at last")).rest()
    assert (turn.status, turn.events[-1].code) == ("failed", "MODEL_AUTH")

    sim.model.intercept = None
    assert (await laptop.watch(Resume(chat)).rest()).reply == "at last"
    assert (await laptop.watch(Resume(chat)).rest()).status == "NOTHING_TO_RESUME"


async def test_with_no_model_a_send_is_refused_and_nothing_is_written(sim):
    laptop = await sim.device("laptop")
    assert (await laptop.begin(chat := await laptop.new_chat(), say("no")).rest()).status == "NO_MODEL"
    assert await laptop.texts(chat) == []


async def test_deleting_a_chat_ends_its_turn_and_its_stream(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(chat := await laptop.new_chat(), switch("server"), say("regrettable " * 50, pause=1))
    await turn.until("text", 2)
    await laptop(DeleteChat(chat))

    assert (await turn.rest()).status == "DELETED"
    await trio.sleep(1)
    assert (await server.status()).open.executions == 0
    assert not server.holds("regrettable") and not laptop.holds("regrettable")
