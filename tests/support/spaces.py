"""Words for stories about a simulated Space's members."""

import trio

from operit.api.journals import QueryAudit
from operit.api.pairing import ListPairings
from operit.api.space import ListRequests

MOMENT = 20  # longer than any redial, so that whatever was going to happen has


async def roles(device):
    return {name: member.role for name, member in (await device.members()).items()}


async def space_of(device):
    return (await device.status()).space.id


async def applicants(device):
    return [request.name for request in await device(ListRequests())]


async def linked(device):
    return {pairing.name for pairing in await device(ListPairings()) if pairing.connected}


async def audited(device, type, field="reason"):
    return [event.payload.get(field) for event in await device(QueryAudit(type=type))]


async def together(*devices, **expected):
    """After a moment, these are all of one Space, reach each other, and have these roles."""
    await trio.sleep(MOMENT)
    assert len({await space_of(device) for device in devices}) == 1
    for device in devices:
        members = await device.members()
        assert {name: each.reachable for name, each in members.items()} == {it.name: True for it in devices}
        assert expected.items() <= (await roles(device)).items()


async def alone(device):
    return await roles(device) == {device.name: "admin"}
