"""Which operations stand, when some revoke the rights that others were using. No I/O."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import msgspec


class Claim(msgspec.Struct, frozen=True):
    rests_on: Sequence[str]  # the operations that gave its author the right; all must stand
    threats: Sequence[str]  # concurrent operations that revoke its author; none may stand

    def is_clean(self, void: Container[str]) -> bool:
        """False for a revocation that stands only as part of a cycle."""
        return all(each in void for each in self.threats) and not any(each in void for each in self.rests_on)


def void_operations(claims: Mapping[str, Claim]) -> set[str]:
    """Revocations that threaten one another in a cycle all stand. The result depends on no order."""
    stands: dict[str, bool] = {}
    undecided = dict(claims)
    while undecided:
        before = len(undecided)
        for key, claim in list(undecided.items()):
            verdicts = [stands.get(other) for other in claim.rests_on]
            verdicts += [None if other not in stands else not stands[other] for other in claim.threats]
            if False in verdicts or None not in verdicts:
                stands[key] = False not in verdicts
                del undecided[key]
        if len(undecided) == before:
            # Grants are always ancestors, so every cycle passes through a threat. A revocation that the
            # cycle merely rests on is no party to the quarrel, or a thief could tie any number into it.
            cycle = _closed_cycle(undecided)
            for key in cycle & {threat for each in cycle for threat in claims[each].threats}:
                stands[key] = True
                del undecided[key]
    return {key for key, verdict in stands.items() if not verdict}


def _closed_cycle(claims: Mapping[str, Claim]) -> set[str]:
    """Claims that all wait on each other, and on no other. This is the first step of Kosaraju's algorithm."""
    waits_on = {
        key: [other for other in (*claim.rests_on, *claim.threats) if other in claims]
        for key, claim in claims.items()
    }
    awaited_by: dict[str, list[str]] = {key: [] for key in claims}
    for key, others in waits_on.items():
        for other in others:
            awaited_by[other].append(key)
    seen: set[str] = set()
    last_root = ""
    for key in claims:
        if key not in seen:
            last_root = key
            _reach(key, awaited_by.__getitem__, seen)
    return _reach(last_root, waits_on.__getitem__, set())


def _reach(start: str, neighbours: Callable[[str], Iterable[str]], seen: set[str]) -> set[str]:
    stack = [start]
    while stack:
        if (key := stack.pop()) not in seen:
            seen.add(key)
            stack.extend(neighbours(key))
    return seen
