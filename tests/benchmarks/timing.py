"""What the benchmarks share. Each `bench_*.py` has a generator `rows()`."""

import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool


def best(call, budget=1.0, most=200):
    """Return the shortest time of a call, after one to warm up. It repeats for about `budget` seconds."""
    call()
    times, start = [], time.perf_counter()
    while not times or (time.perf_counter() - start < budget and len(times) < most):
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return min(times)


def duration(seconds):
    unit, size = next(
        ((unit, size) for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= size), ("ns", 1e-9)
    )
    return f"{seconds / size:.3g} {unit}"


def faster(work, ours, theirs, target):
    """A row for a speed-up over a baseline."""
    return Row(
        work,
        f"{theirs / ours:.3g}× ({duration(ours)} against {duration(theirs)})",
        f"{target:g}×",
        theirs / ours >= target,
    )


def within(work, seconds, limit):
    """A row for a time limit."""
    return Row(work, duration(seconds), f"under {duration(limit)}", seconds < limit)
