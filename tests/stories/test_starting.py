"""A command that has had to start its node."""

import trio

from operit.api.space import Ping
from operit.cli.background import LINKING_SECONDS, let_links_come_up


async def test_it_waits_for_the_links_but_not_for_a_device_that_is_off(sim):
    laptop, _, phone = await sim.line("laptop", "vps", "phone", roles={"vps": "courier", "phone": "edge"})
    await laptop.new_chat("there")
    await phone.restart()
    began = trio.current_time()
    await let_links_come_up(phone.node)
    assert (await phone(Ping("laptop"))).hops == 2 and await phone.titles() == {"there"}
    assert trio.current_time() - began < LINKING_SECONDS

    await laptop.stop()
    await phone.restart()
    with trio.fail_after(LINKING_SECONDS + 1):
        await let_links_come_up(phone.node)
    assert not await phone.reaches(laptop)
