"""Written by `python -m orderparams.derive`. Do not edit."""

from typing import Any


def bernoulli(keep: Any, K: Any) -> Any:
    s0 = keep**2
    s1 = keep**3
    return 1.0, keep, keep, s0, keep, s0, s1, keep, s0, s0, s1, keep**4


def fixed(keep: Any, K: Any) -> Any:
    s0 = keep * K
    s1 = keep * (-1.0 + s0) * (1.0 / (max((-1.0 + K), 1.0)))
    s2 = (-2.0 + s0) * (1.0 / (max((-2.0 + K), 1.0))) * s1
    return 1.0, keep, keep, s1, keep, s1, s2, keep, s1, s1, s2, (-3.0 + s0) * (1.0 / (max((-3.0 + K), 1.0))) * s2


def gaussian(keep: Any, K: Any) -> Any:
    s0 = keep**2
    s1 = (-3.0 + 2.0 * keep)
    s2 = keep**3
    return 1.0, keep, keep, s0, -s0 * s1, s0, s2, -(-3.0 + 2.0 * s0) * s0, -s1 * s2, s0, s2, keep**4
