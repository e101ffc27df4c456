"""What a sweep adds to each point, and what a second core gives."""

import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import Row, best, duration, faster, within

import orderparams as op

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "phase_diagram.py"


def _a_point(points, workers, stored=False):
    def call():
        with tempfile.TemporaryDirectory() as folder:
            op.sweep(lambda rng, a: a, {"a": range(points)}, 0, store=folder if stored else None, workers=workers)

    return best(call) / points


def rows(sizes=(1000, 10_000, 100_000), side=50):
    costs = {points: _a_point(points, 2) for points in sizes}
    for points, seconds in costs.items():
        yield within(f"Overhead a point, {points:,} points on two workers", seconds, 1e-3)
    growth = costs[sizes[-1]] / costs[sizes[-2]]
    yield Row(
        f"That overhead at {sizes[-1]:,} points against {sizes[-2]:,}", f"{growth:.2f}×", "under 1.5×", growth < 1.5
    )
    yield within(f"Overhead a point, {sizes[-1]:,} points with a store", _a_point(sizes[-1], 2, stored=True), 1e-3)
    yield within(f"Overhead a point, {sizes[-1]:,} points in one process", _a_point(sizes[-1], 1), 1e-3)

    example = runpy.run_path(str(EXAMPLE))

    def diagram(workers):
        op.sweep(example["final_error"], example["grid"](4), 0, workers=workers)  # loads the kernels
        start = time.perf_counter()
        op.sweep(example["final_error"], example["grid"](side), 0, workers=workers)
        return time.perf_counter() - start

    two, one = (min(diagram(workers) for _ in range(2)) for workers in (2, 1))
    yield faster(f"The {side}×{side} phase diagram, two running workers against one process", two, one, 1.8)

    def script(workers):
        code = f"import runpy; e = runpy.run_path({str(EXAMPLE)!r}); "
        code += f"e['op'].sweep(e['final_error'], e['grid']({side}), workers={workers})"
        return best(lambda: subprocess.run([sys.executable, "-c", code], check=True))

    two, one = script(2), script(1)
    measured = f"{one / two:.3g}× ({duration(two)} against {duration(one)})"
    yield Row("The same as a whole script, with the imports and the workers' start", measured, "none", True)
