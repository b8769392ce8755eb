"""A project that goes one way, to a copy in which a command or a delegate works.

Nothing comes home from it. The copy is free again when the work ends, and the next visit moves
what was changed in it to the folder of kept files, so that is never lost either.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from operit.data.lineage import spawned_of
from operit.host.device import DeviceHost
from operit.host.interface import Job
from operit.host.permissions.gate import Attempt
from operit.host.permissions.policy import Action
from operit.host.trees import copies
from operit.host.trees.copies import Trip
from operit.host.trees.receiving import Filled
from operit.host.trees.records import Turn
from operit.host.trees.sending import pack_workspace
from operit.host.trees.store import TreeStore
from operit.host.trees.trees import Trees
from operit.link.errors import Code, OperitError
from operit.link.signal import Latest
from operit.routing.members import Members
from operit.store.store import Store
from operit.turns.carrying import Carrying
from operit.turns.shipping import RemoteSender, Sending


class Loan(msgspec.Struct, frozen=True):
    """A tree that the caller has on offer."""

    ticket: str
    trip: Trip

    def for_one_command(self) -> "Loan":
        return Loan(self.ticket, replace(self.trip, is_for_one_command=True))


class Lender(msgspec.Struct, frozen=True, kw_only=True):
    carrying: Carrying
    sending: Sending
    device: DeviceHost
    store: Store

    @asynccontextmanager
    async def lending(self, job: Job, node_ids: Collection[str]) -> AsyncIterator[Loan | None]:
        """The tree is scanned once for all of them, and not at all if there are none."""
        if not node_ids:
            yield None
            return
        trees, trip = self.device.trees, await self.carrying.new_trip(job)
        await self.carrying.set_out(Path(trip.folder), node_ids, job)
        with trees.pin() as pin:
            shipment = await pack_workspace(trees, trip, pin)
            with self.sending.offering(node_ids, job, Latest(shipment)) as ticket:
                yield Loan(ticket, trip)

    @asynccontextmanager
    async def working(self, chat: str) -> AsyncIterator[Path | None]:
        """For as long as a turn runs here. It gives the copy that the chat works in, of either kind."""
        if not (await self.store.peek(lambda db: spawned_of(db, chat))).in_copy:
            async with self.carrying.working(chat) as copy:
                yield copy
            return
        root = await self.device.copies.lent_to(chat)
        if root is None:
            raise OperitError(
                Code.NOT_FOUND,
                "This delegate worked in a copy of the project, which it no longer holds. "
                "Go on in the chat that delegated to it.",
            )
        try:
            yield root
        finally:
            await give_back(self.device, chat, root)


async def borrow(loan: Loan, job: Job, *, lender: str, device: DeviceHost, members: Members) -> Filled:
    """A tree that arrives is judged as `write_file` in a workspace is."""
    action = Action("write_file", "write", str(device.trees.places.copies), True)
    await device.gate.admit(Attempt(action, job, f"Write a working copy of {loan.trip.folder}"))
    trip = replace(loan.trip, chat=job.chat_id, home=lender, is_one_way=True)
    sender = RemoteSender(members.caller(lender), loan.ticket)
    return await device.receiver.into_copy(trip, Turn(job.chat_id, job.turn_id), sender)


async def give_back(device: DeviceHost, chat: str, root: Path) -> None:
    # If it fails, the copy stays held, which wastes room and loses nothing.
    with trio.CancelScope(shield=True), suppress(OperitError):
        await device.copies.free(chat, root)


async def free_after_crash(trees: Trees) -> None:
    """Free the copies that commands held when the node last ran. Call it before any command can borrow one."""

    def free(_: TreeStore) -> None:
        for root in trees.places.copies.glob("*/"):
            with suppress(OperitError):  # One that can't be read is left alone.
                copy = copies.read_copy(root)
                if copy and copy.status == "held" and copy.trip.is_for_one_command:
                    copies.free(root, copy)

    if await trees.exists():
        trees.defer(free)


def remarks_on(filled: Filled) -> list[str]:
    remarks = [f"It worked in a copy, {filled.folder}. What changed there is not brought back."]
    if filled.evicted_to:
        remarks.append(f"What an earlier visit left in that copy is now in {filled.evicted_to}.")
    return remarks
