"""Announcements, and the routes that follow from them."""

import trio

from operit.api.space import GetTopology
from operit.link.codec import encode
from operit.routing.table import ANNOUNCEMENT, Announcement, RouteTable
from tests.support.control import NAMES, View, key, node
from tests.support.spaces import together


class Table:
    """That of "a", which is linked to "b" and "c"."""

    def __init__(self, **roles):
        self.policy = View.founded("a", **(dict.fromkeys("bcde", "user") | roles)).log.policy
        self.table = RouteTable(node("a"), self.policy.space_id)

    def hear(self, name, neighbours, number=1, remaining=90, now=0):
        said = Announcement(self.policy.space_id, "00", number, 90, tuple(map(node, neighbours)))
        return self.table.hear(key(name).sign(ANNOUNCEMENT, encode(said)), remaining, "", self.policy, now)

    def path_to(self, name, now=0):
        path = self.table.routes(self.policy, [node("b"), node("c")], now).paths.get(node(name))
        return path and "".join(map(NAMES.get, path))


def ring(**roles):
    table = Table(**roles)
    for name, neighbours in {"b": "ad", "c": "ae", "d": "be", "e": "cd"}.items():
        table.hear(name, neighbours)
    return table


def test_a_route_is_the_shortest_through_members_that_may_relay():
    assert ring().path_to("d") == "bd"
    assert (ring(b="edge").path_to("b"), ring(b="edge").path_to("d")) == ("b", "ced")


def test_only_the_newest_announcement_counts_and_a_link_needs_both_ends():
    table = ring()
    assert table.hear("d", "e", number=2) and not table.hear("d", "be", number=1)
    assert table.path_to("d") == "ced" and len(table.table.held) == 4


def test_a_lifetime_runs_on_the_receivers_clock_and_no_relay_can_lengthen_or_renew_it():
    table = ring()
    table.hear("b", "ad", number=2, now=50)
    table.hear("d", "be", number=2, remaining=10_000, now=10)
    assert (table.path_to("d", now=99), table.path_to("d", now=101)) == ("bd", None)
    assert not table.hear("d", "be", number=2, now=101)


async def test_a_link_between_two_others_is_announced_and_stays_so_through_many_lifetimes(sim):
    laptop, vps, home = await sim.line("laptop", "vps", "home", roles={"vps": "courier"})
    await trio.sleep(300)
    links = {frozenset((link.a, link.b)): link.state for link in (await laptop(GetTopology())).links}
    assert links == {frozenset((laptop.id, vps.id)): "connected", frozenset((vps.id, home.id)): "announced"}
    far = (await laptop.members())["home"]
    assert (far.hops, far.next_peer, far.relay_hops, far.relay_path) == (2, vps.id, 2, [vps.id])


async def test_a_node_whose_clock_went_back_numbers_past_its_old_announcement(sim, inside):
    laptop, vps, home = await sim.line("laptop", "vps", "home")
    home.skew = -86_400
    await home.restart()
    await trio.sleep(0.5)
    assert inside(laptop).reach.routes.value.runs[home.id] == inside(home).peers.run_id
    await together(laptop, vps, home)
    assert (await laptop.status()).warnings == []
