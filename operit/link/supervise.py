"""One task for each member of a changing set."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import TypeVar

import trio

from operit.link.signal import Signal

K = TypeVar("K", bound=Hashable)


async def run_one_each(
    wanted: Callable[[], Iterable[K]], changed: Signal, task: Callable[[K], Awaitable[None]]
) -> None:
    """Start `task` for each key that appears in `wanted`, and cancel it when the key goes."""
    scopes: dict[K, trio.CancelScope] = {}

    async def run(key: K, scope: trio.CancelScope) -> None:
        with scope:
            await task(key)

    async with trio.open_nursery() as nursery:
        while True:
            change = changed.next()
            keys = dict.fromkeys(wanted())
            for key in [key for key in scopes if key not in keys]:
                scopes.pop(key).cancel()
            for key in keys:
                if key not in scopes:
                    scopes[key] = trio.CancelScope()
                    nursery.start_soon(run, key, scopes[key])
            await change.wait()
