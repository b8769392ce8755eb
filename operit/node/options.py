"""What a node is started with, and what it says once it is up."""

import msgspec


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """Those given are remembered; None keeps what the last run had."""

    name: str | None = None
    listen: str | None = None
    workspace: str | None = None  # an absolute path
    storage: bool | None = None


class Ready(msgspec.Struct, frozen=True):
    node_id: str
    name: str
    listen: str
