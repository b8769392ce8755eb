"""Telling many tasks that something changed, without ever blocking the teller."""

from collections.abc import Callable
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Signal:
    """Changes coalesce: a slow waiter wakes once and reads the state as it then is.

    Take `next()` *before* reading the state and wait on it afterwards, or a change made while
    you were reading is missed.
    """

    def __init__(self, *sources: "Signal") -> None:
        """It also fires whenever one of `sources` does, for as long as they live."""
        self._event = trio.Event()
        self._followers: list[Signal] = []
        for source in sources:
            source._followers.append(self)

    def next(self) -> trio.Event:
        return self._event

    def fire(self) -> None:
        self._event.set()
        self._event = trio.Event()
        for follower in self._followers:
            follower.fire()

    async def until(self, holds: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not holds():
            await self._event.wait()


class Latest(Signal, Generic[T]):
    """A value that one task replaces and others read or wait on."""

    def __init__(self, value: T) -> None:
        super().__init__()
        self.value = value

    def publish(self, value: T) -> None:
        if value != self.value:
            self.value = value
            self.fire()


async def wait_for_any(*events: trio.Event) -> None:
    """For waiters that come and go, which a combined `Signal` would outlive."""

    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait, event)
