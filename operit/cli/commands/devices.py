"""Seeing the other devices, and how far sync has got."""

import click

from operit.api.space import GetSyncStatus, GetTopology, PeerSync, Ping
from operit.cli.framework import Command, Group, connected
from operit.cli.output import Output, Part, bad, bold, dim, good, uneasy
from operit.cli.text import count, local_time
from operit.cli.topology import draw_topology
from operit.link.caller import Caller


@click.command(cls=Command)
@connected
async def nodes(node: Caller, out: Output) -> None:
    """Draw the Space's devices and the routes to them."""
    topology = await node.call(GetTopology())
    out.data(topology)
    draw_topology(out, topology)
    if len(topology.nodes) == 1:
        out.hint("Add a device", "pair invite --admit")


@click.command(cls=Command)
@click.argument("device", metavar="NODE")
@connected
async def ping(node: Caller, out: Output, device: str) -> None:
    """Time a round trip to a device."""
    pong = await node.call(Ping(device))
    out.done(f"{pong.name} answered in {pong.rtt_ms:.1f} ms, over {count(pong.hops, 'hop')}.", pong)


@click.group(cls=Group)
def sync() -> None:
    """See how far sync has got."""


@sync.command("status")
@connected
async def sync_status(node: Caller, out: Output) -> None:
    """Show each device's lag and last error.

    The digest is equal on two devices exactly when they show the same data.
    """
    state = await node.call(GetSyncStatus())
    out.data(state)
    if state.digest is None:
        out.say("This device stores no data, so it doesn't sync.")
        return
    out.table(
        ["DEVICE", "LAST SYNC", "STATE"],
        [[peer.name, local_time(peer.last_sync_at or ""), _progress(peer)] for peer in state.peers],
        "No other device stores data.",
    )
    for peer in state.peers:
        if peer.last_error:
            out.labelled(bold(f"{peer.name}:", "yellow"), peer.last_error)
    if state.missing_files:
        out.say(f"Still to arrive: the content of {count(state.missing_files, 'file')}.")
    out.line(dim(f"Digest {state.digest}"))


def _progress(peer: PeerSync) -> Part:
    lags = {f"{peer.ahead:,} to receive": peer.ahead, f"{peer.behind:,} to send": peer.behind}
    lag = [words for words, operations in lags.items() if operations]
    if not peer.reachable:
        return bad(", ".join(["unreachable", *lag]))
    if not peer.direct:
        return "syncs through another device"
    if peer.ahead and peer.received:
        lag.insert(0, f"catching up, {100 * peer.received // (peer.received + peer.ahead)}%")
    if lag:
        return uneasy(", ".join(lag))
    return good("up to date") if peer.complete else uneasy("comparing")
