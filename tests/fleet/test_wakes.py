"""The end of a background task, and how it reaches its chat."""

import pytest
import trio

from operit.api.activity import WatchNotices
from operit.api.chats import DeleteChat, MoveChat
from operit.api.host import TakeCommands
from operit.api.local_chats import NewLocalChat
from operit.api.space import AssignRole
from operit.api.turns import Attach, Cancel
from operit.fleet.reporting import NoticeService
from operit.link.errors import Code, OperitError
from operit.turns.waking import MAX_WAKES
from tests.sim.fleet import delegate, run_on, shell
from tests.sim.model import say, switch, work
from tests.sim.state_checkers import census


def job(seconds, *, wake=True):
    return shell("job", seconds, background=True, wake=wake)


async def endings(device, chat):
    return [it.text for it in await device.messages(chat) if it.text.startswith("Background task")]


async def replies(device, chat):
    return (await device.texts(chat)).count("noted")


async def test_an_end_is_shown_at_once_and_told_to_the_model_in_the_next_turn(sim):
    laptop, server = await sim.line("laptop", "server")
    await laptop.turn(chat := await laptop.new_chat(), switch("server"), job(5, wake=False), say("noted"))
    head = (await laptop.describe(chat)).head
    await trio.sleep(10)

    (ending,) = await endings(laptop, chat)
    assert "on server has ended: completed, exit code 0." in ending and await replies(laptop, chat) == 1
    assert (await laptop.describe(chat)).head != head
    await server.restart()
    await laptop.turn(chat, say("ok"))
    assert ending in [message.text for message in sim.model.requests[-1].prompt.messages]
    assert await endings(laptop, chat) == [ending]


async def test_an_end_without_a_wake_costs_a_running_turn_no_further_step(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(chat := await solo.new_chat(), job(1, wake=False), say("a slow reply", pause=2))
    assert len(sim.model.requests) == 2 and len(await endings(solo, chat)) == 1


async def test_a_wake_starts_one_turn_which_shows_why(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(chat := await solo.new_chat(), job(5), say("noted"))
    await trio.sleep(10)
    await solo.restart()
    await trio.sleep(100)

    woken = await solo.watch(Attach(chat)).rest()
    assert [it.event for it in woken.events] == ["turn_started", "notice", "text", "turn_finished"]
    assert await replies(solo, chat) == 2


async def test_a_wake_joins_the_running_turn(sim):
    (solo,) = await sim.line("solo")
    turn = await solo.turn(chat := await solo.new_chat(), job(1), work("long", 10), say("noted"))
    await trio.sleep(100)
    assert len(turn.of("notice")) == 1 and await replies(solo, chat) == 1


async def test_a_wake_waits_for_the_bound_device_through_a_restart_and_takes_nothing_over(sim):
    laptop, server = await sim.line("laptop", "server")
    step = run_on(["server"], "job", 5, background=True, wake=True)
    await laptop.turn(chat := await laptop.new_chat(), step, say("noted"))
    await sim.settle(laptop, server)
    await laptop.stop()
    await trio.sleep(100)
    await server.restart()
    await trio.sleep(100)
    assert len(await endings(server, chat)) == 1 and await server.bound(chat) == laptop.id

    await laptop.start()
    await trio.sleep(30)
    assert await replies(laptop, chat) == 2 and sim.model.requests[-1].machine == "laptop"


async def test_a_wake_follows_a_chat_that_has_moved(sim):
    laptop, _ = await sim.line("laptop", "server")
    await laptop.turn(chat := await laptop.new_chat(), job(5), say("noted"))
    await laptop(MoveChat(chat, "server"))
    await trio.sleep(10)
    assert await replies(laptop, chat) == 2 and sim.model.requests[-1].machine == "server"


@pytest.mark.parametrize("neighbour_is_old", [False, True])
async def test_a_device_that_keeps_no_chats_wakes_one(sim, monkeypatch, neighbour_is_old):
    laptop, neighbour, edge = await sim.line("laptop", "neighbour", "edge", roles={"edge": "edge"})

    async def leave(service, *arguments, real=NoticeService._leave):
        if neighbour_is_old and service.members.own_id == neighbour.id:
            raise OperitError(Code.UNKNOWN_METHOD, "No such method.")
        await real(service, *arguments)

    monkeypatch.setattr(NoticeService, "_leave", leave)
    await edge(TakeCommands(True))
    step = run_on(["edge"], "job", 5, background=True, wake=True)
    await laptop.turn(chat := await laptop.new_chat(), step, say("noted"))
    await trio.sleep(10)
    assert await replies(laptop, chat) == 2 and "on edge has ended" in (await endings(laptop, chat))[0]


@pytest.mark.parametrize("bound_to", ["laptop", "desk"])
async def test_a_device_between_two_halves_of_a_space_wakes_a_chat_in_either(sim, bound_to):
    laptop, desk = await sim.line("laptop", "desk")
    await sim.join(edge := await sim.device("edge"), laptop, role="edge")
    await sim.pair(desk, edge)
    await edge(TakeCommands(True))
    sim.cable(laptop, desk).cut()  # An edge relays nothing.
    await trio.sleep(30)
    device = {"laptop": laptop, "desk": desk}[bound_to]

    step = run_on(["edge"], "job", 5, background=True, wake=True)
    await device.turn(chat := await device.new_chat(), step, say("noted"))
    await trio.sleep(10)

    assert await replies(device, chat) == 2


@pytest.mark.parametrize("role", ["relay", "courier"])
async def test_a_device_that_may_no_longer_execute_wakes_nothing(sim, role):
    laptop, server = await sim.line("laptop", "server")
    idle = census(server)["operit.link.session.Session.run"]  # A report that still waits would add a client.
    steps = switch("server"), job(30), switch("laptop"), say("noted")
    await laptop.turn(chat := await laptop.new_chat(), *steps)
    await laptop(AssignRole("server", role))
    await trio.sleep(200)
    assert await replies(laptop, chat) == 1
    assert census(server)["operit.link.session.Session.run"] == idle


async def test_a_device_that_only_stores_leaves_its_notice_after_a_passing_failure(sim, monkeypatch):
    async def leave(service, *arguments, real=NoticeService._leave):
        if failures:
            raise failures.pop()
        await real(service, *arguments)

    failures = [OperitError(Code.DISK_FULL, "The disk is full.")]
    monkeypatch.setattr(NoticeService, "_leave", leave)
    laptop, _ = await sim.line("laptop", "server")
    steps = switch("server"), job(30), switch("laptop"), say("noted")
    await laptop.turn(chat := await laptop.new_chat(), *steps)
    await laptop(AssignRole("server", "relay"))
    await trio.sleep(200)

    await laptop.turn(chat, say("seen"))

    assert not failures and "on server has ended" in (await endings(laptop, chat))[0]


async def test_a_task_that_a_crash_ended_wakes_its_chat_and_is_told_to_a_listener_that_starts_late(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(chat := await solo.new_chat(), job(500), say("noted"))
    await solo.restart()
    await trio.sleep(1)
    notices = solo.watch(WatchNotices())
    await trio.sleep(10)
    assert len(notices.of("task_failed")) == 1
    assert "The node crashed" in (await endings(solo, chat))[0] and await replies(solo, chat) == 2


async def test_wakes_in_a_row_are_limited_until_the_user_speaks(sim):
    (solo,) = await sim.line("solo")

    def start_another(request):
        return say("noted") if request.prompt.messages[-1].role == "tool" else job(5)

    sim.model.intercept = start_another
    await solo.turn(chat := await solo.new_chat())
    await trio.sleep(500)
    assert await replies(solo, chat) == 1 + MAX_WAKES
    assert f"{MAX_WAKES} times in a row" in (await solo.messages(chat))[-1].text

    await solo.turn(chat)
    await trio.sleep(7)
    assert await replies(solo, chat) == 3 + MAX_WAKES


async def test_a_cancel_ends_wakes_though_no_turn_is_running(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(chat := await solo.new_chat(), job(5), say("noted"))
    assert (await solo(Cancel(chat))).status == "idle"
    await trio.sleep(100)
    assert await replies(solo, chat) == 1 and len(await endings(solo, chat)) == 1


async def test_neither_a_child_nor_a_deleted_chat_is_woken(sim):
    (solo,) = await sim.line("solo")
    await solo.turn(await solo.new_chat(), delegate(("solo", job(5), say("done"))), say("ok"))
    await solo.turn(deleted := await solo.new_chat(), job(5), say("noted"))
    await solo(DeleteChat(deleted))
    asked = len(sim.model.requests)
    await trio.sleep(100)
    assert len(sim.model.requests) == asked


async def test_the_user_is_notified_once_on_the_device_where_they_typed(sim):
    laptop, _ = await sim.line("laptop", "server")
    notices = laptop.watch(WatchNotices())
    step = run_on(["server"], "job", 5, background=True, wake=True)
    await laptop.turn(chat := await laptop.new_chat("nightly"), step, say("noted"))
    await trio.sleep(30)

    (notice,) = [it for it in notices.events if it.event == "task_completed"]
    assert (notice.message, notice.chat_id) == ("Background task completed on server: nightly", chat)


async def test_a_local_chats_task_wakes_it_and_stays_here(sim):
    laptop, server = await sim.line("laptop", "server")
    chat = (await laptop(NewLocalChat())).chat_id
    await laptop.turn(chat, shell("private-job", 5, background=True, wake=True), say("noted"))
    await trio.sleep(30)
    assert await replies(laptop, chat) == 2 and not (server.holds("private-job") or server.holds(chat))
