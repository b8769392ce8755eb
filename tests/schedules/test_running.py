"""Runs, through sleeps, crashes and restores. The simulated clock starts on 2027-01-15 at 08:00 UTC."""

import random
import re
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import trio

from operit.api.activity import WatchNotices
from operit.api.chats import DeleteChat, DescribeChat
from operit.api.host import ListApprovals
from operit.api.schedules import SteerSchedule, Verb
from operit.api.settings import RemoveModel
from operit.api.turns import Cancel
from operit.node.backup import create_backup
from operit.node.restore import restore_backup
from operit.schedules import questions
from operit.schedules.records import Record
from tests.sim.model import call, fail, say, switch, work
from tests.support.schedules import DAY, HOUR, add, only_one, pass_time, steer


def back_up(device, path):
    create_backup(device.identity, path, device.world, lambda _: None)


async def restore(device, path):
    await device.crash()
    restore_backup(device.identity, path, device.world, lambda _: None)
    await device.start()


def told(stream):
    return [(notice.event, notice.message) for notice in stream.events]


async def test_it_runs_on_time_on_its_device_in_a_chat_of_its_own(sim):
    laptop, server = await sim.line("laptop", "server")
    own = await laptop.new_chat("mine")
    planned = (await add(laptop, cron="2 8 * * *", on=server)).schedule
    await laptop.stop()

    await trio.sleep(130)

    (run,) = sim.tool_runs
    assert run.machine == "server" and 120 <= run.began < 121
    await laptop.start()
    await sim.settle(laptop, server)
    after = await only_one(laptop)
    assert (after.last.status, after.next_at) == ("completed", planned.next_at + DAY)
    assert (await laptop.describe(after.last.chat_id)).title == "report, 2027-01-15 08:02"
    assert (await laptop.texts(after.last.chat_id))[-1] == "done"
    assert (await laptop(DescribeChat("last"))).chat_id == own


async def test_after_a_sleep_only_the_latest_missed_one_runs(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    await pass_time(laptop, 5 * DAY)
    assert await laptop.titles() == {"report, 2027-01-19 09:00"}


async def test_after_a_wake_it_waits_for_the_network(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    await trio.sleep(400)  # for which a model that has answered is taken to be there
    sim.model.unreachable_from.add("laptop")
    await pass_time(laptop, DAY)
    await trio.sleep(10)
    assert (await only_one(laptop)).last is None
    sim.model.unreachable_from.clear()
    await trio.sleep(3)
    assert (await only_one(laptop)).last.status == "completed"


async def test_runs_never_overlap_though_one_moves_away(sim):
    laptop, _ = await sim.line("laptop", "server")
    await add(laptop, switch("server"), work("slow", 150), say("done"), cron="* * * * *")

    await trio.sleep(100)
    assert await laptop.refuses(SteerSchedule("report", Verb.RUN)) == "BUSY"
    await trio.sleep(130)

    first, second = sim.tool_runs
    assert first.finished and first.ended <= second.began
    assert await laptop.titles() == {"report, 2027-01-15 08:01", "report, 2027-01-15 08:03"}


async def test_a_crash_at_any_point_of_a_run_never_doubles_it(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    endings = set()
    for effects in range(1, 60):
        before = len(sim.tool_runs)
        laptop.world.before_effect(effects, laptop.pull_plug)
        await pass_time(laptop, DAY)
        await laptop.restart()
        await trio.sleep(1)
        assert len(sim.tool_runs) - before <= 1
        endings.add((await only_one(laptop)).last.status)
        await steer(laptop, Verb.RESUME)
    assert endings == {"completed", "interrupted"}


async def test_a_clock_that_was_far_off_repeats_nothing_and_stops_nothing(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    for seconds in (2 * HOUR, -2 * HOUR, 2 * HOUR, 365 * DAY, -365 * DAY, DAY):
        await pass_time(laptop, seconds)
    assert await laptop.titles() == {
        f"report, {day} 09:00" for day in ("2027-01-15", "2027-01-16", "2028-01-15")
    }
    assert len(sim.tool_runs) == 3


async def test_restore_skips_what_was_due_before_it(sim, tmp_path):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    back_up(laptop, tmp_path / "backup")
    await pass_time(laptop, 2 * HOUR)

    await restore(laptop, tmp_path / "backup")
    await laptop.restart()
    await trio.sleep(30)
    assert len(sim.tool_runs) == 1 and await laptop.titles() == set()

    await pass_time(laptop, DAY)
    assert await laptop.titles() == {"report, 2027-01-16 09:00"}


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_folder_copied_back_learns_from_others_what_has_run(sim, deleted):
    server, laptop = await sim.line("server", "laptop")
    await add(server)
    copy = server.back_up()
    await pass_time(server, 2 * HOUR)
    chat = (await only_one(server)).last.chat_id
    await sim.settle(server, laptop)
    if deleted:
        await laptop(DeleteChat(chat))

    await server.crash()
    server.restore(copy)
    await trio.sleep(60)  # by when the laptop, which dials, tries only now and then
    await server.start()
    await trio.sleep(30)

    assert len(sim.tool_runs) == 1
    last = (await only_one(server)).last
    assert (last.chat_id, last.status) == (chat, "skipped" if deleted else "completed")


async def test_a_year_of_a_daily_schedule(sim, tmp_path):
    """At 02:30, which one day of Berlin's year lacks, and another has twice."""
    rng, zone, backup = random.Random(1), ZoneInfo("Europe/Berlin"), tmp_path / "backup"
    (server,) = await sim.line("server")
    await add(server, say("done"), cron="30 2 * * *", tz=zone.key)
    back_up(server, backup)
    awake_on, happened = set(), Counter()

    while (now := datetime.fromtimestamp(server.world.now(), zone)) < datetime(2028, 1, 16, tzinfo=zone):
        event = rng.choices(["day", "sleep", "set back", "backup", "restore"], [40, 2, 2, 1, 2])[0]
        if "03-22" <= f"{now:%m-%d}" <= "03-28" or "10-25" <= f"{now:%m-%d}" <= "10-31":
            event = "half hour" if f"{now:%d}" in ("27", "28", "30", "31") else "day"
        happened[event] += 1
        if event == "backup":
            back_up(server, backup)
        elif event == "restore":
            await restore(server, backup)
        elif event == "set back":
            await pass_time(server, -2 * DAY)
            await pass_time(server, 2 * DAY)
        else:
            await pass_time(server, {"day": DAY, "sleep": 4 * DAY, "half hour": HOUR / 2}[event])
        if event not in ("backup", "restore", "set back"):
            # The day of the latest 02:30.
            awake_on.add(str(datetime.fromtimestamp(server.world.now() - 2.5 * HOUR, zone).date()))

    days = [re.search(r"this chat for (\S+)", str(each.prompt.messages))[1] for each in sim.model.requests]
    assert days == sorted(awake_on - {"2027-01-15"})
    assert {"2027-03-28", "2027-10-31"} <= set(days) and min(happened.values()) >= 3


async def test_three_failures_pause_it_and_both_devices_are_told(sim):
    laptop, server = await sim.line("laptop", "server")
    await add(laptop, fail("MODEL_AUTH"), on=server)
    heard = [device.watch(WatchNotices()) for device in (laptop, server)]

    for _ in range(5):
        await pass_time(server, DAY)

    schedule = await only_one(laptop)
    assert (schedule.paused, schedule.next_at, schedule.last.status) == (True, None, "failed")
    assert len(sim.model.requests) == 3
    pause = "Schedule paused on server: report. It failed 3 times in a row. The model failed, as scripted."
    for stream in heard:
        assert Counter(event for event, _ in told(stream)) == {"failed": 3, "schedule_paused": 1}
        assert ("schedule_paused", pause) in told(stream)

    await steer(laptop, Verb.RESUME)
    await trio.sleep(5)
    assert len(sim.model.requests) == 3
    await pass_time(server, DAY)
    assert len(sim.model.requests) == 4 and not (await only_one(laptop)).paused


async def test_a_crash_in_a_run_is_told_of_once_the_node_is_back(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop, work("slow", HOUR))
    await pass_time(laptop, DAY)
    heard = (await laptop.restart()).watch(WatchNotices())
    await trio.sleep(10)
    ((event, message),) = told(heard)
    assert event == "schedule_failed" and "crashed in mid-turn" in message


async def test_a_run_that_cannot_start_says_why(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop)
    await laptop(RemoveModel("scripted"))
    heard = laptop.watch(WatchNotices())

    await pass_time(laptop, DAY)
    await trio.sleep(5)

    last = (await only_one(laptop)).last
    assert (last.status, last.chat_id) == ("failed", None) and "No model" in last.reason
    assert told(heard) == [("schedule_failed", f"Schedule failed on laptop: report. {last.reason}")]
    assert await laptop.refuses(SteerSchedule("report", Verb.RUN)) == "NO_MODEL"


async def test_a_refused_run_is_over_by_the_time_that_its_asker_hears(sim):
    (laptop,) = await sim.line("laptop")
    await add(laptop, say("done"))
    await laptop(RemoveModel("scripted"))
    laptop.world.disk_seconds = 0.1

    for _ in range(3):
        assert await laptop.refuses(SteerSchedule("report", Verb.RUN)) == "NO_MODEL"
        assert (await only_one(laptop)).last.status == "failed"


@pytest.mark.parametrize("stop", [Cancel, DeleteChat])
async def test_stopping_a_run_frees_the_schedule(sim, stop):
    (laptop,) = await sim.line("laptop")
    await add(laptop, work("slow", 5), work("slower", HOUR))
    chat = (await steer(laptop, Verb.RUN)).last.chat_id
    await trio.sleep(1)
    await laptop(stop(chat))
    await trio.sleep(5)
    assert (await only_one(laptop)).last.status == "cancelled"


@pytest.mark.real_tools
async def test_a_question_is_denied_after_an_hour_but_a_users_own_is_not(sim, monkeypatch):
    monkeypatch.setattr(questions, "QUESTION_SECONDS", 60)  # an hour of heartbeats is slow to simulate
    laptop, server = await sim.line("laptop", "server")
    # The server has no right to answer the laptop's questions.
    steps = switch("laptop"), call("run_shell", command="echo hi"), say("done")
    await add(laptop, *steps, on=server)
    chat = (await steer(laptop, Verb.RUN)).last.chat_id
    laptop.begin(own := await laptop.new_chat(), *steps)

    await trio.sleep(55)
    assert {each.chat_id for each in await laptop(ListApprovals())} == {chat, own}
    await trio.sleep(10)

    assert [each.chat_id for each in await laptop(ListApprovals())] == [own]
    assert (await laptop.texts(chat))[-2].startswith("Nobody answered in time, so run_shell was not run")
    assert (await only_one(laptop)).last.status == "completed"


@pytest.mark.real_tools
async def test_a_run_is_stopped_if_the_device_that_asks_does_not_deny(sim, monkeypatch):
    """As one with release 0.1.0 doesn't."""
    monkeypatch.setattr("operit.schedules.runs._LAST_RESORT_SECONDS", 60)
    (laptop,) = await sim.line("laptop")
    await add(laptop, call("run_shell", command="echo hi"))
    await steer(laptop, Verb.RUN)
    await trio.sleep(65)
    assert await laptop(ListApprovals()) == []
    assert "nobody answered" in (await only_one(laptop)).last.reason


async def test_a_hundred_schedules_cost_an_idle_node_nothing(sim, monkeypatch):
    async def steps_in_a_while():
        await trio.sleep(30)
        trio.lowlevel.add_instrument(counter := Steps())
        await trio.sleep(600)
        trio.lowlevel.remove_instrument(counter)
        return counter.count

    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += 1

    (server,) = await sim.line("server")
    with_none = await steps_in_a_while()
    for number in range(100):
        await add(server, say("done"), name=f"job {number}")
    looks = []
    monkeypatch.setattr(Record, "next_at", lambda *it, real=Record.next_at: looks.append(it) or real(*it))

    assert await steps_in_a_while() <= with_none * 1.02
    assert len(looks) <= 100

    await pass_time(server, HOUR)
    assert len(await server.titles()) == 100
