"""Large simulated Spaces: `python -m tests.sim.scale [SIZE...]`, or `nox -s scale`.

Each is a random graph with about three links a node. It is formed join by join, left idle, split in two,
written to on every node, and healed. The trial's own checkers then say whether it has converged.
"""

import argparse
import random
import time
from dataclasses import dataclass
from functools import partial
from statistics import mean
from types import SimpleNamespace

import trio

from operit.api.settings import AddMemory
from operit.routing.announcer import cycle_seconds
from tests.sim import state_checkers as state
from tests.sim.history_checkers import require
from tests.sim.ledger import Ledger, Write
from tests.sim.simulation import open_simulation
from tests.sim.topologies import at_random, form_space
from tests.sim.world import run_simulated

SIZES = [10, 30, 100]
SPLIT_SECONDS = 10


@dataclass
class Figures:
    nodes: int
    links: int
    hops: int  # of the longest route from the first node
    idle_seconds: int
    idle_rates: list[float]  # for each node, the bytes a second that it sends
    healing_seconds: float

    def __str__(self):
        return (
            f"{self.nodes} nodes, {self.links} links, up to {self.hops} hops from the admin\n"
            f"  idle for {self.idle_seconds} s, a node sends {mean(self.idle_rates):.0f} bytes/s on average, "
            f"and at most {max(self.idle_rates):.0f}\n"
            f"  converged {self.healing_seconds:.0f} simulated seconds after a partition ended"
        )


class LargeSpace:
    def __init__(self, sim, devices, rng):
        self.sim, self.devices, self.ledger = sim, devices, Ledger()
        self.links = [(devices[a], devices[b]) for a, b in at_random(len(devices), rng)]

    def neighbours(self, device):
        return [b if a is device else a for a, b in self.links if device in (a, b)]

    def bytes_sent(self, device):
        return sum(self.sim.cable(device, other).carried[device.name] for other in self.neighbours(device))

    async def idle_rates(self, seconds):
        before = [self.bytes_sent(device) for device in self.devices]
        await trio.sleep(seconds)
        return [
            (self.bytes_sent(device) - sent) / seconds
            for device, sent in zip(self.devices, before, strict=True)
        ]

    async def write_while_split(self, side):
        cables = [self.sim.cable(a, b) for a, b in self.links if (a in side) != (b in side)]
        for cable in cables:
            cable.cut()
        for device in self.devices:
            await device(AddMemory(mark := self.ledger.new_mark()))
            self.ledger.writes.append(Write(mark))
        await trio.sleep(SPLIT_SECONDS)
        for cable in cables:
            cable.mend()

    async def check(self):
        survey = await state.settled(self, thoroughly=True)
        sizes = [len(group) for group in survey.groups()]
        require(sizes == [len(self.devices)], "convergence", f"the Space is in pieces of {sizes}")
        return survey


async def measure(size):
    rng = random.Random(size)
    async with open_simulation(size) as sim:
        devices = [await sim.device(f"node{number}") for number in range(size)]
        space = LargeSpace(sim, devices, rng)
        await form_space(sim, devices, space.links, {})
        await state.settled(space)

        # Announcements and probes come once a cycle, so only a whole cycle gives a fair rate. The one
        # that was promised while the Space was still growing is shorter, and is waited out.
        cycle = cycle_seconds(SimpleNamespace(members=devices))
        await trio.sleep(cycle)
        rates = await space.idle_rates(cycle)

        await space.write_while_split(rng.sample(devices, size // 2))
        mended_at = trio.current_time()
        await sim.settle(*devices)
        healing_seconds = trio.current_time() - mended_at
        hops = max((await space.check()).distances(devices[0]).values())
    return Figures(size, len(space.links), hops, cycle, rates, healing_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, metavar="SIZE")
    sizes = parser.parse_args().sizes
    if min(sizes) < 2:
        parser.error("a Space needs at least 2 nodes")
    for size in sizes:
        began = time.process_time()
        print(run_simulated(partial(measure, size), seed=size))
        print(f"  took {time.process_time() - began:.0f} s of processor time", flush=True)


if __name__ == "__main__":
    main()
