"""Measuring in turns, so that a machine whose speed drifts treats every contender alike."""

import statistics
from collections.abc import Awaitable, Callable

Measure = Callable[[], Awaitable[float]]


async def in_turns(rounds: int, *measures: Measure | None) -> list[float | None]:
    """The median of each. A peer that isn't installed has no measure, and gets no figure."""
    taken = [[await measure() if measure else None for measure in measures] for _ in range(rounds)]
    return [None if None in each else statistics.median(each) for each in zip(*taken, strict=True)]
