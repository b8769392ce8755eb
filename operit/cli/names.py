"""Devices by the names that people know them by."""

from operit.api.space import GetTopology, Topology
from operit.cli.output import Output, Styled, bold
from operit.cli.text import one_line, short
from operit.link.caller import Caller

_COLOURS = ("cyan", "magenta", "green", "blue", "yellow")


class Names:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        # This device first, so that it always has the same colour.
        devices = sorted(
            topology.nodes, key=lambda device: (device.node_id != topology.current_node_id, device.name)
        )
        self._styled = {
            device.node_id: bold(one_line(device.name), _COLOURS[index % len(_COLOURS)])
            for index, device in enumerate(devices)
        }

    def __call__(self, node_id: str | None) -> str:
        return self.styled(node_id).text

    def knows(self, node_id: str) -> bool:
        return node_id in self._styled

    def styled(self, node_id: str | None) -> Styled:
        return self._styled.get(node_id or "") or bold(short(node_id or ""))


async def device_names(node: Caller, out: Output) -> Names:
    """JSON holds ids, so for it the node isn't asked."""
    return Names(Topology("", [], []) if out.json else await node.call(GetTopology()))
