"""What travels on one stream: a request, then items, then one ending."""

from typing import Protocol

import msgspec


class Binding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which node runs the next routed step for an opaque key."""

    key: str
    node_id: str
    generation: int
    operation_id: str
    taken_from: str | None = None

    @property
    def version(self) -> tuple[int, str]:
        return self.generation, self.operation_id


class RouteContext(msgspec.Struct, frozen=True):
    """What the receiver must know before it acts: the sender's Binding and the data behind it."""

    binding: Binding
    required_clock: dict[str, int]


class Request(msgspec.Struct, frozen=True, omit_defaults=True, tag="request"):
    method: str
    params: msgspec.Raw
    route: RouteContext | None = None
    # Set by a node without storage: "act as the origin of this".
    delegated: bool = False
    # The node that first asked, when that is not the sender. For the audit only.
    requester: str | None = None


class Item(msgspec.Struct, frozen=True, tag="item"):
    value: msgspec.Raw


class Done(msgspec.Struct, frozen=True, tag="done"):
    value: msgspec.Raw


class Failed(msgspec.Struct, frozen=True, tag="failed"):
    code: str
    message: str


class Moved(msgspec.Struct, frozen=True, tag="moved"):
    """The key is bound elsewhere now; the origin's router goes on there."""

    route: RouteContext


Reply = Item | Done | Failed | Moved


class Transition(Exception):
    """`Moved`, as a handler raises it and a router catches it."""

    def __init__(self, route: RouteContext) -> None:
        super().__init__(route)
        self.route = route


class Carrier(Protocol):
    """Whole messages both ways, in order. Once it has ended, both methods raise `OperitError`."""

    async def send(self, message: bytes) -> None: ...

    async def receive(self) -> bytes: ...


class Channel(Carrier, Protocol):
    """One stream of a session."""

    def finish(self, last_message: bytes) -> None:
        """Close once everything sent so far, and this message, has gone out."""

    def abort(self) -> None:
        """Close now, which cancels the other end's handler. Does nothing if already closing."""
