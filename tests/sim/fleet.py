"""Work on several devices at once and in the background, and its checkers."""

from collections import Counter
from contextlib import suppress

import trio

from operit.api.chats import ReadChat
from operit.api.host import TakeCommands
from operit.api.turns import Send
from operit.client.connection import gather
from operit.fleet.reporting import Reporter
from operit.link.errors import OperitError
from tests.sim.history_checkers import contested_since, require
from tests.sim.model import call, say, script, switch
from tests.sim.state_checkers import tasks_of
from tests.sim.work import pick_chat, view

_STOP_SECONDS = 2
_RETRY_SECONDS = 65  # A wake is tried again at least once a minute.


def shell(label, seconds=0, **options):
    return call("run_shell", command=f"{label} {seconds}", **options)


def run_on(devices, label, seconds=0, **options):
    return call("run_on", devices=devices, command=f"{label} {seconds}", **options)


def delegate(*tasks, **options):
    """Each task is a device's name, and then its child's steps."""
    return call(
        "delegate", tasks=[{"device": name, "prompt": script(*steps), **options} for name, *steps in tasks]
    )


async def send_step(space, rng, device, step, told):
    mark = space.ledger.new_mark(chat := pick_chat(space, rng))
    space.note(device, f"sends {mark}: {told}")
    await view(space, rng, device, Send(chat, script(step, say(mark))), mark)


async def fan_out(space, rng, device):
    for edge in (each for each in space.devices if space.roles[each] == "edge"):
        with suppress(OperitError):
            if edge.running and not edge.world.asleep:
                await edge(TakeCommands(True))
    names = rng.choice([["*"], [each.name for each in rng.sample(space.devices, 2)]])
    label, wakes = space.ledger.new_mark(), rng.random() < 0.3
    step = run_on(names, label, rng.choice([0, 1, 8]), background=wakes, wake=wakes)
    await send_step(space, rng, device, step, f"{label} on {names}{', to wake it' * wakes}")


async def hand_out(space, rng, device):
    tasks = []
    for target in rng.choices(space.devices, k=rng.randint(1, 3)):
        steps = [shell(space.ledger.new_mark(), rng.choice([0, 1, 8])) for _ in range(2)]
        moves = [switch(rng.choice(space.devices).name)] * (rng.random() < 0.3)
        tasks.append((target.name, steps[0], *moves, steps[1], say("done")))
    await send_step(space, rng, device, delegate(*tasks), f"delegates to {[task[0] for task in tasks]}")


async def leave_a_job(space, rng, device):
    step = shell(label := space.ledger.new_mark(), rng.choice([0, 0.5, 6]), background=True, wake=True)
    await send_step(space, rng, device, step, f"{label} in the background")


FLEET_WORK = {fan_out: 2, hand_out: 2, leave_a_job: 1.5}


def check_commands(space):
    runs = space.sim.commands
    calls = Counter((run.call_id, run.device) for run in runs)
    # A model that is asked the same on both sides of a takeover gives the same step under a new id.
    # So does one that is shown a notice of damage in place of its own earlier call.
    labels = Counter(
        (run.label, run.device)
        for run in runs
        if run.began < contested_since(space, run.job.recorded_as.chat)
        and not space.ledger.has_rotted_call(run.call_id)
    )
    twice = [key for key, count in (calls + labels).items() if count > 1]
    require(not twice, "fleet", f"{twice} ran twice")
    late = [(run.label, run.device) for run in runs if run.seconds_after_cancel > _STOP_SECONDS]
    require(not late or space.ledger.disks_failed, "fleet", f"{late} outlived a cancel that had reached it")


async def let_wakes_retry(space):
    """One that waited for a device that is away is no leak. A takeover ends it, but only at its next try.

    Returns whether any still waits.
    """

    def is_waiting():
        frames = (
            frame for it in space.devices for task in tasks_of(it) for frame, _ in task.iter_await_frames()
        )
        return any(frame.f_code is Reporter._deliver.__code__ for frame in frames)

    if is_waiting():
        await trio.sleep(_RETRY_SECONDS)
    return is_waiting()


async def check_wakes(space, survey):
    """It runs before any further message, which would take a waiting notice along."""
    ledger, waiting = space.ledger, [run for run in space.sim.commands if run.wakes]

    async def times_told(run):
        """None if no wake is owed."""
        chat = run.job.chat_id
        reader = next((it for it in survey.distances(run.device) if survey.views[it].stores(it)), None)
        with suppress(OperitError):
            if reader and (await reader.bound(chat)) in (it.id for it in survey.distances(run.device)):
                line = await gather(reader.node, ReadChat(chat))
                told = [it for it in line if it.message.text.startswith(f"Background task {run.task_id}")]
                require(len(told) < 2, "wakes", f"{run.label} was told of twice")
                every_line = await gather(reader.node, ReadChat(chat, everything=True))
                return sum(it.message.text.startswith(f"Background task {run.task_id}") for it in every_line)

    with trio.move_on_after(_RETRY_SECONDS):
        while waiting := [run for run in waiting if not await times_told(run)]:
            await trio.sleep(2)
    may_be_lost = ledger.restored or ledger.disks_failed or ledger.policy_touched or ledger.rotted_records
    for run in () if may_be_lost else waiting:
        if run.job.chat_id not in ledger.cancelled and await times_told(run) == 0:
            require(False, "wakes", f"{run.label} ended on {run.device}, and never woke its chat")
