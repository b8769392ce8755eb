"""What a start with other options changes, and what it keeps."""

import pytest

from operit.api.space import RenameSpace
from tests.support.spaces import together


async def restart_as(device, name):
    await device.stop()
    device.name = name
    return await device.start()


async def test_a_space_of_one_takes_its_devices_new_name(sim):
    laptop = await restart_as(await sim.device("laptop"), "notebook")
    assert (await laptop.status()).space.name == "notebook"


async def test_a_space_that_was_given_a_name_keeps_it(sim):
    await (laptop := await sim.device("laptop"))(RenameSpace("home"))
    await restart_as(laptop, "notebook")
    assert (await laptop.status()).space.name == "home"


async def test_a_shared_space_keeps_its_name_and_learns_the_devices(sim):
    laptop, phone = await sim.device("laptop"), await sim.device("phone")
    await sim.join(phone, laptop)
    await sim.pair(phone, laptop)  # in the simulation a new name is a new address, so this side dials
    await restart_as(laptop, "notebook")
    await together(laptop, phone, notebook="admin")
    assert (await phone.status()).space.name == "laptop"


@pytest.mark.parametrize("taken", [False, True])
async def test_port_0_keeps_the_last_port_while_it_is_free(sim, taken):
    laptop = await sim.device("laptop")
    before = (await laptop.status()).listen
    await laptop.stop()
    if taken:
        sim.internet.listeners["laptop", int(before.rpartition(":")[2])] = None
    laptop.address = "laptop:0"
    await laptop.start()
    assert ((await laptop.status()).listen != before) == taken
