"""What the search of seeds has found, each as a story that needs no luck."""

import trio

from operit.api.space import Ping
from tests.sim.model import say, switch, work


async def test_two_requests_at_once_share_one_routed_handshake(sim):
    laptop, _, server = await sim.line("laptop", "relay", "server")
    answers = []

    async def ping():
        answers.append(await laptop(Ping(server.id)))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ping)
        nursery.start_soon(ping)

    assert len(answers) == 2


async def test_a_turn_that_is_taken_over_before_it_has_synced_ends_as_superseded(sim, monkeypatch):
    laptop, server = await sim.line("laptop", "server")
    await laptop.turn(chat := await laptop.new_chat(), switch("server"), say("moved"))
    await sim.settle(laptop, server)
    with monkeypatch.context() as sync_lags:
        sync_lags.setattr("operit.sync.exchange.Exchange._deliver", lambda *_: trio.sleep_forever())
        turn = laptop.begin(chat, work("long", 60), say("ok"))
        await turn.until("tool_call")
        await server.crash()

    await laptop.turn(chat, say("instead"))

    assert (await turn.rest()).status == "interrupted" and turn.events[-1].code == "SUPERSEDED"
