"""mDNS between real processes, on a network of the test's own."""

from pathlib import Path

import pytest

from tests.cli.harness import eventually
from tests.support.namespaces import two_machines


@pytest.fixture
def machines(tmp_path):
    with two_machines(tmp_path) as (laptop, desk):
        laptop.move_to("192.0.2.1/24")
        desk.move_to("192.0.2.2/24")
        yield laptop, desk


def linked_at(machine):
    (pairing,) = machine("pair", "list")
    return pairing["connected"] and pairing["address"]


def test_an_inviter_is_found_and_found_again_at_a_new_address_and_mdns_runs_only_meanwhile(machines):
    laptop, desk = machines
    laptop.start("*:7457")
    desk.start("*:7457")
    assert not laptop.uses_mdns()

    code = laptop("pair", "invite", "--admit")["code"]
    eventually(laptop.uses_mdns)
    assert desk("pair", "connect", code, "--join")["name"] == "laptop"
    assert linked_at(desk) == "192.0.2.1:7457"
    eventually(lambda: not laptop.uses_mdns() and not desk.uses_mdns())

    laptop.stop()
    laptop.move_to("198.51.100.7/24")
    desk.move_to("198.51.100.8/24")
    laptop.start("*:7500")

    assert eventually(lambda: linked_at(desk)) == "198.51.100.7:7500"
    eventually(lambda: not laptop.uses_mdns() and not desk.uses_mdns())


def test_a_node_on_loopback_neither_advertises_nor_searches(machines):
    laptop, _ = machines
    laptop.start("127.0.0.1:0")
    code = laptop("pair", "invite")["code"]
    refusal = laptop("pair", "connect", code)["error"]
    assert refusal["code"] == "NO_INVITER" and "on loopback" in refusal["message"]
    assert not laptop.uses_mdns()


@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="this machine has no IPv6")
def test_a_picked_port_is_the_same_for_ipv4_and_ipv6(machines):
    laptop, desk = machines
    laptop.move_to("192.0.2.1/24", "2001:db8::1/64")
    desk.move_to("2001:db8::2/64")
    laptop.start("*:0")
    desk.start("[::]:0")
    invitation = laptop("pair", "invite")
    assert invitation["addresses"] == [f"192.0.2.1:{laptop.port}", f"[2001:db8::1]:{laptop.port}"]
    assert desk("pair", "connect", invitation["addresses"][1], invitation["code"])["name"] == "laptop"
