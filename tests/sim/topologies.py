"""The shapes of a Space. Each gives the links among nodes 0 to n-1, and links every node to an earlier one."""

from itertools import combinations, pairwise

from operit.api.space import Approve, Join, ListRequests


def line(size, rng):
    return list(pairwise(range(size)))


def star(size, rng):
    return [(0, leaf) for leaf in range(1, size)]


def ring(size, rng):
    return [*line(size, rng), (0, size - 1)]


def tree(size, rng):
    return [((child - 1) // 2, child) for child in range(1, size)]


def diamond(size, rng):
    """Two ends, and every other node between them."""
    return [link for middle in range(1, size - 1) for link in ((0, middle), (middle, size - 1))]


def mesh(size, rng):
    return list(combinations(range(size), 2))


def at_random(size, rng):
    """A random tree, and half as many links again."""
    links = {(rng.randrange(node), node) for node in range(1, size)}
    return sorted(links.union(rng.sample(mesh(size, rng), size // 2)))


SHAPES = {shape.__name__: shape for shape in (line, star, ring, tree, diamond, mesh, at_random)}


async def form_space(sim, devices, links, roles):
    """Pair and join them as users would. `links` are pairs of devices; the first device is admin."""
    for host, guest in links:
        await sim.pair(host, guest)
    for index, guest in enumerate(devices[1:], 1):
        gateway = next(each for each in devices[:index] if (each, guest) in links or (guest, each) in links)
        await admit(sim, guest, gateway, devices[0], roles.get(guest, "user"))


async def admit(sim, guest, gateway, admin, role):
    async def is_in():
        return (await guest.status()).space.id == space.id

    async def is_asked():
        return guest.id in [request.node_id for request in await admin(ListRequests())]

    async def is_in_or_asked():
        return await is_in() or await is_asked()

    space = (await admin.status()).space
    await guest(Join(gateway.id))
    await sim.eventually(is_in_or_asked)
    if not await is_in():
        await admin(Approve(guest.id, role))
        await sim.eventually(is_in)
