"""Gaussian averages of smooth activations, by Mehler's expansion.

For standard normals of correlation ρ, E[f(x) h(y)] = Σ_n ρⁿ f_n h_n, with f_n the coefficients of f in the
orthonormal Hermite polynomials. That gives the averages of two fields. For E[g'(y_i) g'(y_k) g(f_a) g(f_b)], a plane
of nodes covers y_i and y_k, and the expansion handles f_a and f_b given them.
"""

import math
from typing import Any

import numpy as np

from ..kernels.activation import evaluate, functions
from ..model.checks import Array
from . import hermite


def _apply(activations: tuple[Any, Any], K: int, fields: Array, which: str = "value") -> Array:
    """Evaluate the student's activation on the first K fields, and the teacher's on the rest."""
    student, teacher = activations
    if student == teacher:
        return evaluate(student, fields, which)
    return np.concatenate([evaluate(student, fields[:K], which), evaluate(teacher, fields[K:], which)])


def _correlations(overlaps: Array, left: Array, right: Array) -> Array:
    return np.asarray(np.clip(overlaps / np.maximum(left[..., :, None] * right[..., None, :], 1e-300), -1, 1))


def _deviations(variances: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(variances, 0)))


def _smooth(activations: tuple[Any, Any]) -> tuple[Any, ...]:
    return tuple(g for g in dict.fromkeys(activations) if functions(g).FAMILY != "ramp")


def _coefficients(activation: Any, deviations: Array, rule: hermite.Rule, which: str = "value") -> Array:
    """Return the Hermite coefficients of z ↦ g(deviation·z), along a new first axis."""
    if functions(activation).FAMILY == "ramp":
        # A kink defeats the rule, but by parts its coefficients are those of a delta function, two places on.
        (left, jump), n = functions(activation).SLOPES, np.arange(2, rule.n + 4, 2)
        unit = np.zeros(n[-1] + 1)
        at_zero = np.cumprod(np.r_[1, -np.sqrt((n[:-1] - 1) / n[:-1])]) / math.sqrt(2 * math.pi)
        unit[0], unit[1], unit[n] = jump * at_zero[0], left + jump / 2, jump * at_zero / np.sqrt(n * (n - 1))
        return np.multiply.outer(unit[: rule.n], deviations)
    return np.tensordot(rule.transform, evaluate(activation, np.multiply.outer(rule.nodes, deviations), which), 1)


def _mehler(left: Array, right: Array, correlations: Array) -> Array:
    if correlations.size < 4096:
        powers = np.ones((len(left), *correlations.shape))
        powers[1:] = np.where(np.abs(correlations) < 1e-17, 0, correlations)
        return np.asarray(np.einsum("n...a,n...b,n...ab->...ab", left, right, np.cumprod(powers, axis=0)))
    total = np.zeros_like(correlations)
    for f, h in zip(left[::-1], right[::-1], strict=True):
        total *= correlations
        total += f[..., :, None] * h[..., None, :]
    return total


def overlaps_of_outputs(activations: tuple[Any, Any], left: Array, overlaps: Array, right: Array) -> Array:
    """Return E[g(x_a) h(y_b)] for fields with the variances `left` and `right`, and any leading axes."""
    deviations = _deviations(left), _deviations(right)
    smooth = _smooth(activations)
    largest = max(float(each.max()) for g, each in zip(activations, deviations, strict=True) if g in smooth)
    rule = hermite.choose(smooth, hermite.TWO_POINT, largest, largest)
    f, h = (_coefficients(g, each, rule) for g, each in zip(activations, deviations, strict=True))
    return _mehler(f, h, _correlations(overlaps, *deviations))


def two_point(activations: tuple[Any, Any], K: int, C: Array) -> Array:
    """Return I2, J2, H2 and F2 between each student's field and every field."""
    deviations = _deviations(C.diagonal())
    rule = hermite.choose(_smooth(activations), hermite.TWO_POINT, deviations.max(), deviations.max())
    fields, correlations = np.outer(deviations, rule.nodes), _correlations(C[:K], deviations[:K], deviations)
    g, slope, curvature = (
        rule.transform @ _apply(activations, K, fields, n).T for n in ("value", "slope", "curvature")
    )
    left, right = np.stack([g, slope, curvature], axis=1)[..., :K], np.stack([g, slope, g], axis=1)
    return np.concatenate([_mehler(left, right, np.stack([correlations] * 3)), [C[:K] * slope[0]]])


def _condition(C: Array, j: int, floor: float) -> tuple[Array, Array]:
    """Return how every field moves with field j, and the covariance that is left."""
    if C[j, j] <= floor:
        return np.zeros(len(C)), C
    room = _deviations(C.diagonal())
    column = np.clip(C[j] / room[j], -room, room)
    return column, C - np.outer(column, column)


def four_point(activations: tuple[Any, Any], K: int, C: Array, i: int, k: int) -> Array:
    """Return the matrix of I4(i, k, a, b) over a and b."""
    smooth, largest = _smooth(activations), math.sqrt(max(C.diagonal().max(), 0))
    first, rest = _condition(C, i, 1e-15 * largest**2)
    second, rest = _condition(rest, k, 1e-15 * largest**2)
    spread = _deviations(rest.diagonal())
    along, across = (hermite.choose(smooth, hermite.OUTER, np.abs(c).max(), largest) for c in (first, second))
    inner = hermite.choose(smooth, hermite.INNER, spread.max(), largest)

    one, two = np.nonzero(np.add.outer(along.nodes**2, across.nodes**2) <= max(along.radius, across.radius) ** 2)
    means = np.outer(first, along.nodes[one]) + np.outer(second, across.nodes[two])
    weights = along.weights[one] * across.weights[two] * evaluate(activations[0], means[[i, k]], "slope").prod(axis=0)

    products = np.zeros((inner.n, len(C), len(C)))
    offsets = np.outer(spread, inner.nodes)[:, :, None]
    size = max(64, 2**16 // (len(C) * inner.n))  # a slice of the plane whose coefficients stay in the cache
    for start in range(0, len(weights), size):
        values = _apply(activations, K, means[:, None, start : start + size] + offsets)
        coefficients = (inner.transform @ values).transpose(1, 0, 2)
        products += (coefficients * weights[start : start + size]) @ coefficients.transpose(0, 2, 1)
    return np.asarray(np.polynomial.polynomial.polyval(_correlations(rest, spread, spread), products, tensor=False))
