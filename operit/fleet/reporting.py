"""The end of a background task, on its way to its chat: a notice, and perhaps a wake.

The task's log says whether that has been done, so a restart loses none. The notice has the task's id,
and a wake starts a turn only while that notice is still waiting, so trying again doubles neither.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio

from operit.agent.history import notice
from operit.api.activity import LISTENERS_UP_SECONDS
from operit.api.rights import EXECUTE
from operit.data.entries import Id
from operit.data.turns import EndedTask, Queued, turn_of_request
from operit.host.tasks.supervisor import Tasks
from operit.host.tools.toolkit import clipped
from operit.journal.tasks import TaskRecord
from operit.link.caller import Caller
from operit.link.dispatch import Context, Route, handler, routed
from operit.link.errors import Code, OperitError
from operit.link.methods import Call, method
from operit.link.supervise import run_one_each
from operit.link.world import World
from operit.routing.members import Members
from operit.store.bindings import read_binding
from operit.store.store import Store
from operit.store.transaction import Transaction
from operit.turns.opening import TurnRequest, go_to
from operit.turns.service import TurnService

T = TypeVar("T")

_TAIL_CHARACTERS = 2_000
_COMMAND_CHARACTERS = 200
_FIRST_RETRY_SECONDS = 1
_LAST_RETRY_SECONDS = 60
_FINAL = (Code.DELETED, Code.FORBIDDEN, Code.UNKNOWN_METHOD, Code.BAD_REQUEST)
# With these a wake would only fail again. Its notice waits for the next turn.
_DECLINED = (Code.NOTHING_TO_RESUME, Code.CANCELLED, Code.NO_MODEL, Code.UNKNOWN_MODEL, Code.UNKNOWN_AGENT)

log = logging.getLogger(__name__)


class Ending(msgspec.Struct, frozen=True):
    task_id: Id
    turn: Id  # the one that started the task
    origin: str  # the node whose user asked for that turn
    state: str
    text: str
    wakes: bool


@method("task.notice", peers=EXECUTE, delegated=True)
class LeaveNotice(Call[None]):
    chat: Id
    ending: Ending


@method("task.wake", peers=EXECUTE, delegated=True)
class Wake(Call[bool]):
    """It follows the chat's Binding, and never takes over. False means that it must be tried again."""

    chat: Id
    ending: Ending


class Reporter(msgspec.Struct, frozen=True):
    tasks: Tasks
    members: Members
    connect: Callable[[], AbstractAsyncContextManager[Caller]]  # to this node, as its own clients see it

    async def run(self) -> None:
        if self.tasks.endings.due():
            await trio.sleep(LISTENERS_UP_SECONDS)
        await run_one_each(self.tasks.endings.due, self.tasks.endings.changed, self._report)

    async def _report(self, task_id: str) -> None:
        if (record := self.tasks.endings.due().get(task_id)) is None:
            return
        async with self.connect() as node:
            await self._deliver(node, record.task.chat_id, await self._ending(record))
        await self.tasks.endings.mark_reported(record.task)

    async def _deliver(self, node: Caller, chat: str, ending: Ending) -> None:
        is_left, seconds = False, _FIRST_RETRY_SECONDS
        while True:
            change = self.members.changed.next()
            try:
                if not is_left:
                    await self._ask(node, LeaveNotice(chat, ending))
                is_left = True
                if not ending.wakes or await self._ask(node, Wake(chat, ending)):
                    return
            except OperitError as error:
                if error.code in _FINAL or self._has_no_say():
                    log.info("The end of task %s went no further: %s", ending.task_id[:8], error.code)
                    return
            with trio.move_on_after(seconds):
                await change.wait()
            seconds = min(2 * seconds, _LAST_RETRY_SECONDS)

    def _has_no_say(self) -> bool:
        """It has no chats of its own to leave a notice in, and may not ask a device that has."""
        policy, own_id = self.members.policy, self.members.own_id
        return not (policy.stores(own_id) or policy.can(own_id, EXECUTE))

    async def _ask(self, node: Caller, request: Call[T]) -> bool:
        """Whether it was taken.

        A device that stores nothing asks each that does, since any one may be too old for the request,
        or cut off from the chat's device.
        """
        members = self.members
        others = [] if members.policy.stores(members.own_id) else sorted(members.runners())
        callers, too_old = list(map(members.router, others)) or [node], []
        for caller in callers:
            try:
                if await caller.call(request) is not False:
                    return True
            except OperitError as error:
                if error.code != Code.UNKNOWN_METHOD:
                    raise
                too_old.append(error)
        if len(too_old) == len(callers):
            raise too_old[0]
        return False

    async def _ending(self, record: TaskRecord) -> Ending:
        task, launch, tail = record.task, record.launch, ""
        with suppress(OperitError, OSError):  # The news matters more than the output.
            tail, _ = await self.tasks.tail(task, _TAIL_CHARACTERS)
        device = self.members.name_of(self.members.own_id)
        code = "" if task.exit_code is None else f", exit code {task.exit_code}"
        lines = [
            f"Background task {task.task_id} on {device} has ended: {task.state}{code}. {task.reason}".rstrip(),
            f"Command: {' '.join(clipped(task.command, _COMMAND_CHARACTERS).split())}",
        ]
        if tail.strip():
            lines += ["Its last output:", *(f"  {line}" for line in tail.splitlines())]
        turn = launch.trace_id or task.task_id
        return Ending(task.task_id, turn, launch.origin_node_id, task.state, "\n".join(lines), launch.wake)


class NoticeService(msgspec.Struct, frozen=True, kw_only=True):
    members: Members
    store: Store
    turns: TurnService
    world: World

    @handler
    async def leave(self, request: LeaveNotice, context: Context) -> None:
        await self._leave(request.chat, request.ending, context)

    async def _as_it_is(self, request: Wake) -> Wake:
        return request

    @routed(Route("chat", _as_it_is, "answer_here"))
    async def wake(self, request: Wake, context: Context) -> bool:
        chat, ending = request.chat, request.ending
        await self._leave(chat, ending, context)  # Sync may not have brought it yet.
        binding = await self.store.peek(partial(read_binding, key=chat))
        if binding is None or binding.node_id not in (self.members.own_id, *self.members.runners()):
            return False
        if binding.node_id != self.members.own_id:
            raise go_to(binding)
        turn = self.world.new_id()
        try:
            await self.turns.begin(
                TurnRequest(chat, turn, None, ending.origin, wake_for=ending.task_id), context
            )
        except OperitError as error:
            if error.code == Code.STEP_LIMIT:
                # A second notice says why the chat wasn't woken. Its id derives from the task's, so that a
                # retry can't double it. It has no state, since the user was notified of the task already.
                why = msgspec.structs.replace(
                    ending, task_id=ending.task_id[::-1], state="", text=error.message, wakes=False
                )
                await self._leave(chat, why, context)
            elif error.code == Code.CHAT_BUSY:
                return False  # The running turn takes the notice, unless it is cut short first.
            elif error.code not in _DECLINED:
                raise
        return True

    async def _leave(self, chat: str, ending: Ending, context: Context) -> None:
        task = EndedTask(context.requester or context.origin, ending.state, self.world.now(), ending.wakes)
        queued = Queued(chat, ending.task_id, ending.turn, notice(ending.text), ending.origin, task)

        def write(transaction: Transaction) -> None:
            with transaction.operation(chat) as writer:
                if not turn_of_request(transaction.db, chat, queued.id):
                    writer.record(queued)

        await self.store.write(write)
