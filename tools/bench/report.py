"""One line for each figure."""


def compare(
    work: str,
    ours: float,
    unit: str,
    peer: str,
    theirs: float | None,
    target: float,
    *,
    at_least: bool = False,
) -> None:
    """`target` is for the ratio of ours to theirs. A peer that isn't installed has no figure."""
    line = f"{work:52} {ours:9.2f} {unit:6}"
    if theirs is None:
        print(f"{line} skipped: {peer} is not installed", flush=True)
        return
    ratio = ours / theirs
    verdict = "met" if (ratio >= target if at_least else ratio <= target) else "MISSED"
    bound = f"{'≥' if at_least else '≤'} {target:.3g}"
    print(f"{line} {ratio:6.3f} × {peer} ({theirs:.2f}); target {bound}: {verdict}", flush=True)


def bound(work: str, ours: float, unit: str, limit: float) -> None:
    print(
        f"{work:52} {ours:9.2f} {unit:6} target < {limit:g}: {'met' if ours < limit else 'MISSED'}",
        flush=True,
    )
