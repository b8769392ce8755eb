"""What users do to the Space itself. Like other work, each may be refused."""

from contextlib import suppress

import trio

from operit.api.pairing import ListPairings, RemovePairing
from operit.api.rights import CAPABILITIES
from operit.api.space import (
    Approve,
    AssignRole,
    CancelJoin,
    DefineRole,
    Join,
    Leave,
    ListRequests,
    Reconcile,
    Recover,
    Reject,
    RemoveMember,
    RenameSpace,
    SetConnected,
)
from operit.link.errors import OperitError

ROLES = ["admin", "admin", "user", "user", "relay", "edge", "courier", "custom"]
_PAIRING_TRIES = 10


async def _admin_near(space, rng, device):
    """One that `device` takes for an admin, so that not most commands are refused."""
    members = await device.members()
    admins = [each for each in space.devices if each.name in members and members[each.name].role == "admin"]
    return rng.choice(admins or [device])


async def _command(space, device, request):
    space.note(device, f"asks for {request}")
    space.ledger.policy_touched = True
    return await device(request)


async def _manage(space, rng, device, request):
    return await _command(space, await _admin_near(space, rng, device), request)


async def assign_role(space, rng, device):
    await _manage(space, rng, device, AssignRole(device.id, rng.choice(ROLES)))


async def define_role(space, rng, device):
    await _manage(space, rng, device, DefineRole("custom", rng.sample(CAPABILITIES[:3], rng.randint(1, 3))))


async def rename_space(space, rng, device):
    await _manage(space, rng, device, RenameSpace(space.ledger.new_mark()))


async def disconnect(space, rng, device):
    await _manage(space, rng, device, SetConnected(device.id, False))
    await trio.sleep(rng.uniform(0, 8))
    if rng.random() < 0.8:
        await _manage(space, rng, device, SetConnected(device.id, True))


async def remove(space, rng, device):
    await _manage(space, rng, device, RemoveMember(device.id))
    await _maybe_come_back(space, rng, device)


async def leave(space, rng, device):
    await _command(space, device, Leave())
    await _maybe_come_back(space, rng, device)


async def recover(space, rng, device):
    """As after a theft: it unpairs one and starts a new Space. Then the lost device turns up again."""
    lost = rng.choice(space.neighbours(device))
    await _command(space, device, Recover(lost.id))
    await pair_again(space, rng, device, lost)
    await _maybe_come_back(space, rng, lost)


async def unpair(space, rng, device):
    other = rng.choice(space.neighbours(device))
    await _command(space, device, RemovePairing(other.id))
    await pair_again(space, rng, device, other)


async def pair_again(space, rng, host, guest):
    """Unless each still knows the other, and one of them dials. The user keeps trying, whatever is going wrong."""
    for _ in range(_PAIRING_TRIES):
        await trio.sleep(rng.uniform(0, 4))
        with suppress(OperitError):
            ends = [
                pairing
                for device, other in ((host, guest), (guest, host))
                for pairing in await device(ListPairings())
                if pairing.node_id == other.id
            ]
            if len(ends) < 2 or not any(pairing.address for pairing in ends):
                space.note(guest, f"pairs with {host} again")
                await space.sim.pair(host, guest)
            return


async def _maybe_come_back(space, rng, device):
    await trio.sleep(rng.uniform(0, 5))
    if rng.random() < 0.8:
        await join(space, rng, device)


async def reconcile(space, rng, device):
    await _command(space, device, Reconcile(rng.choice(space.neighbours(device)).id))


async def join(space, rng, device):
    """With its whole Space, if the neighbour is in another."""
    gateway = rng.choice(space.neighbours(device))
    if (await _command(space, device, Join(gateway.id))).status != "pending":
        return
    await trio.sleep(rng.choice([0.1, 0.1, 3]))
    approval = (_manage, space, rng, gateway, Approve(device.id, rng.choice(ROLES[:-1])))
    rivals = [
        approval,
        (_manage, space, rng, gateway, Reject(device.id)),
        (_command, space, device, CancelJoin()),
    ]
    async with trio.open_nursery() as nursery:
        for answer in rng.choice([[approval], [approval], [approval, rng.choice(rivals)], rivals[1:]]):
            nursery.start_soon(space.attempt, "user", *answer)


async def approve_all(space, rng, device):
    for request in await (admin := await _admin_near(space, rng, device))(ListRequests()):
        await _command(space, admin, Approve(request.node_id))


MEMBERSHIP = {
    assign_role: 5,
    define_role: 1,
    rename_space: 1,
    disconnect: 1,
    remove: 1.5,
    leave: 1.5,
    recover: 0.5,
    unpair: 0.5,
    reconcile: 1,
    join: 3,
    approve_all: 1,
}
