"""Fixed, scrambled Sobol points, in independent sets whose spread measures the quadrature's error."""

import functools
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..kernels.lanes import padded
from ..model import checks
from ..model.checks import Array

SCRAMBLES = 16
_FEWEST = 16 * SCRAMBLES


def check_points(points: Any) -> int | None:
    """Round a number of points up to a power of two, at which Sobol sets are balanced."""
    return None if points is None else max(_FEWEST, 1 << (checks.count("points", points, high=2**30) - 1).bit_length())


@functools.lru_cache(maxsize=4)
def variates(points: int, runs: tuple[tuple[int, bool], ...]) -> Array:
    """Return an array of (scramble, dimension, point). `runs` lists numbers of dimensions, and whether they are normal."""
    from scipy.stats import qmc

    dimensions, each = sum(size for size, _ in runs), points // SCRAMBLES
    checks.fits_in_memory(8 * points * dimensions, f"{points} points in {dimensions} dimensions", "lower points=")
    normal = np.repeat([is_normal for _, is_normal in runs], [size for size, _ in runs])
    bits, table = each.bit_length() - 1, padded(SCRAMBLES, dimensions, each, dtype=np.float32)
    for scramble in range(SCRAMBLES):
        rng = np.random.default_rng(scramble)
        for start in range(0, dimensions, qmc.Sobol.MAXDIM):
            part = slice(start, min(start + qmc.Sobol.MAXDIM, dimensions))
            uniform = qmc.Sobol(part.stop - start, rng=rng).random_base2(bits).T
            # Dimensions beyond scipy's limit repeat the first ones, so their points are shuffled.
            uniform = np.clip(rng.permutation(uniform, axis=1) if start else uniform, 2.0**-31, 1 - 2.0**-24)
            uniform[normal[part]] = ndtri(uniform[normal[part]])
            table[scramble, part] = uniform
    return table
