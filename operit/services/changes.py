"""Showing, undoing and redoing a turn's changes to files, on every device that has some.

Each device has the records of its own files, and decides who may use them. The device
where the user is asks the others, picks the turn, and puts their answers together.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

import msgspec
import trio

from operit.agent.history import notice
from operit.agent.space_tools import SWITCH_CORE
from operit.api.changes import (
    DiffChat,
    DiffPart,
    KeptFile,
    ListChanges,
    RedoChat,
    Reversal,
    TurnChanges,
    UndoChat,
)
from operit.api.wording import listed
from operit.data.changes import turn_changes
from operit.data.chats import resolve_chat
from operit.data.entries import read_entry, read_head, walk_back
from operit.data.turns import Queued
from operit.link.dispatch import Context, Emit, handler
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.routing.members import Members
from operit.services.own_changes import DiffOwn, ListOwn, ReverseOwn
from operit.store.store import Store

T = TypeVar("T")

PEER_SECONDS = 30  # a device may be in the middle of a first scan


class _Survey(msgspec.Struct, frozen=True):
    """What the devices say of one chat."""

    chat: str
    parts: list[TurnChanges]  # oldest turn first
    barred: dict[str, str]  # why each of these devices can't be used
    is_running: bool
    outdated: set[str]  # the devices whose version keeps no records

    def of_turn(self, turn: str | None) -> list[TurnChanges]:
        return [part for part in self.parts if part.turn_id == turn]

    def resolve(self, reference: str) -> str:
        turns = {part.turn_id for part in self.parts if part.turn_id.startswith(reference)}
        if len(turns) != 1:
            fault = "More than one turn" if turns else "No turn"
            raise OperitError(
                Code.NO_TURN,
                f"{fault} with recorded changes has an id that starts with {reference[:40]!r}. "
                f"See `operit chat changes {self.chat[:8]}`.",
            )
        return turns.pop()

    def to_undo(self) -> tuple[str | None, list[TurnChanges]]:
        """The turn, and what is passed over: the out-of-reach rest of turns that are undone elsewhere."""
        passed: list[TurnChanges] = []
        for turn in dict.fromkeys(part.turn_id for part in reversed(self.parts)):
            parts = self.of_turn(turn)
            standing = [part for part in parts if not part.undone]
            if len(standing) == len(parts) or any(part.node_id not in self.barred for part in standing):
                return turn, passed
            passed += standing
        return None, passed


class ChangeService:
    def __init__(self, *, members: Members, store: Store, world: World) -> None:
        self._members = members
        self._store = store
        self._world = world

    @handler
    async def list_all(self, request: ListChanges, context: Context) -> list[TurnChanges]:
        return (await self._survey(request.chat)).parts

    @handler
    async def diff(self, request: DiffChat, context: Context, emit: Emit[DiffPart]) -> None:
        survey = await self._survey(request.chat)
        latest = survey.parts[-1].turn_id if survey.parts else None
        for part in survey.of_turn(survey.resolve(request.turn) if request.turn else latest):
            reason = survey.barred.get(part.node_id)
            if not reason:
                try:
                    async with self._members.caller(part.node_id).watch(
                        DiffOwn(survey.chat, part.turn_id)
                    ) as pages:
                        async for files in pages:
                            await emit(DiffPart(part.turn_id, files, undone=bool(part.undone)))
                except OperitError as error:
                    reason = error.message
            if reason:
                await emit(DiffPart(part.turn_id, unavailable=_kept(part, reason)))

    @handler
    async def undo(self, request: UndoChat, context: Context) -> Reversal:
        survey = await self._survey(request.chat)
        turn, passed = (survey.resolve(request.turn), []) if request.turn else survey.to_undo()
        parts = survey.of_turn(turn)
        # The rest of a turn that was undone in part keeps that undo's number, so that one redo reverses both.
        number = max((part.undone for part in parts), default=0)
        number = number or max((part.undone for part in survey.parts), default=0) + 1
        reversal = await self._reverse(
            survey, turn, [part for part in parts if not part.undone] + passed, number
        )
        workers = await self._store.read(partial(_workers_since, chat=survey.chat, turn=turn))
        for node_id in sorted(workers & survey.outdated):
            name = self._members.name_of(node_id)
            reason = f"{name} ran tools too, but its version of Operit records no changes. Upgrade it"
            reversal.kept.append(KeptFile(node_id, "(any)", reason))
        return reversal

    @handler
    async def redo(self, request: RedoChat, context: Context) -> Reversal:
        survey = await self._survey(request.chat)
        undone = [part for part in survey.parts if part.undone]
        usable = [part for part in undone if part.node_id not in survey.barred] or undone
        turn = max(usable, key=lambda part: part.undone).turn_id if usable else None
        return await self._reverse(survey, turn, [part for part in undone if part.turn_id == turn], 0)

    async def _reverse(
        self, survey: _Survey, turn: str | None, parts: Sequence[TurnChanges], number: int
    ) -> Reversal:
        if survey.is_running:
            raise OperitError(
                Code.CHAT_BUSY, "A turn is running in this chat. Wait for it, or `operit chat cancel` first."
            )
        outcomes: dict[tuple[str, str], Reversal] = {}

        async def reverse(part: TurnChanges) -> None:
            key, reason = (part.node_id, part.turn_id), survey.barred.get(part.node_id)
            if not reason:
                try:
                    request = ReverseOwn(survey.chat, part.turn_id, number)
                    outcomes[key] = await self._members.caller(part.node_id).call(request)
                except OperitError as error:
                    reason = f"{error} The outcome there is unknown, and it is safe to try again."
            if reason:
                outcomes[key] = Reversal(turn, kept=_kept(part, reason))

        await _each(reverse, parts)
        in_order = [outcomes[key] for key in sorted(outcomes)]
        restored = [file for outcome in in_order for file in outcome.restored]
        reversal = Reversal(turn, restored, [file for outcome in in_order for file in outcome.kept])
        if turn and restored:
            await self._tell_model(survey.chat, turn, reversal, undoing=bool(number))
        return reversal

    async def _tell_model(self, chat: str, turn: str, reversal: Reversal, *, undoing: bool) -> None:
        """Queued, so that it joins the history wherever the next turn runs, and forks nothing."""
        name_of = self._members.name_of
        restored = [f"{it.path} on {name_of(it.node_id)}" for it in reversal.restored]
        kept = [f"{it.path} on {name_of(it.node_id)}" for it in reversal.kept]
        deed = "undid an earlier turn's changes to" if undoing else "redid the undone changes to"
        text = f"The user {deed} these files: {listed(restored)}."
        if kept:
            text += f" These were left as they are: {listed(kept)}."
        text += " Only files were affected. Read them again before you rely on them."
        await self._store.record(Queued(chat, self._world.new_id(), turn, notice(text)), scope=chat)

    async def _survey(self, reference: str) -> _Survey:
        chat = await self._store.read(partial(resolve_chat, reference=reference))
        told = await self._store.read(partial(turn_changes, chat=chat))
        name_of = self._members.name_of
        barred = {it.node_id: f"{name_of(it.node_id)} can't be reached" for it in told}
        answers: dict[str, list[TurnChanges]] = {}
        running: list[str] = []
        outdated: set[str] = set()

        async def ask(node_id: str) -> None:
            try:
                with trio.fail_after(PEER_SECONDS):
                    answer = await self._members.caller(node_id).call(ListOwn(chat))
            except trio.TooSlowError:
                return
            except OperitError as error:
                if error.code == Code.UNKNOWN_METHOD:
                    outdated.add(node_id)
                return
            answers[node_id] = [it for it in answer.turns if it.node_id == node_id and it.files]
            barred[node_id] = answer.refusal
            if answer.is_running:
                running.append(node_id)

        await _each(ask, sorted({self._members.own_id, *self._members.runners()}))
        parts = [it for it in told if it.node_id not in answers] + [
            it for own in answers.values() for it in own
        ]
        parts = await self._store.read(partial(_in_order, chat=chat, parts=parts))
        return _Survey(
            chat, parts, {node: why for node, why in barred.items() if why}, bool(running), outdated
        )


def _in_order(db: Connection, chat: str, parts: Sequence[TurnChanges]) -> list[TurnChanges]:
    """By their place in the chat, never by a clock. One that hasn't synced here yet is the latest."""

    def place(part: TurnChanges) -> tuple[bool, int, str, str]:
        start = read_entry(db, chat, part.turn_id)
        return start is None, start.generation if start else 0, part.turn_id, part.node_id

    return sorted(parts, key=place)


def _workers_since(db: Connection, chat: str, turn: str | None) -> set[str]:
    """The devices that have run a tool in that turn or after it. Without one, in the latest."""
    workers = set()
    for entry in walk_back(db, read_head(db, chat)):
        if entry.message and entry.message.tool not in ("", SWITCH_CORE):
            workers.add(entry.node_id)
        if entry.started and turn in (None, entry.id):
            break
    return workers


def _kept(part: TurnChanges, reason: str) -> list[KeptFile]:
    more = [f"({part.files - len(part.paths):,} more)"] if part.files > len(part.paths) else []
    return [KeptFile(part.node_id, path, reason) for path in [*part.paths, *more]]


async def _each(work: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    async with trio.open_nursery() as nursery:
        for item in items:
            nursery.start_soon(work, item)
