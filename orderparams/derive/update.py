"""From one SGD update to the equations for the order parameters.

The error δ is a sum over all units, student and teacher, so everything here is written for one representative term:
unit a enters it as c_a·m_a·g(f_a), with c = (−w, v), and the teacher's masks are 1. The results are the summands of

    A_ia = S_ia E[∂Δ_i/∂f_a]        D_ik = S_ik E[Δ_i Δ_k]        G = A C

where Δ_i is minus the derivative of the loss by the field y_i, and S holds the moments of masks on the inputs.
"""

import functools
from typing import Any

import sympy as sp

from .gaussian import Expr

#: The Gaussian averages, by the derivative that each of their factors is. None is the bare field.
AVERAGES: dict[str, tuple[int | None, ...]] = {
    "I2": (0, 0),
    "J2": (1, 1),
    "H2": (2, 0),
    "F2": (None, 0),
    "I4": (1, 1, 0, 0),
}

TWO_POINT = tuple(name for name, factors in AVERAGES.items() if len(factors) == 2)

lr, lr_w, noise_std, decay, decay_w, batch, N, z = sp.symbols("lr lr_w noise_std decay decay_w batch N z")
_g = sp.Function("g")
_UNITS = "ikab"
_field = dict(zip(_UNITS, sp.symbols("y_i y_k f_a f_b"), strict=True))
_mask = {unit: sp.Symbol(f"m_{unit}") for unit in _UNITS}
_weight = {unit: sp.Symbol(f"{'w' if unit in 'ik' else 'c'}_{unit}") for unit in _UNITS}


def _error(unit: str) -> Expr:
    return _weight[unit] * _mask[unit] * _g(_field[unit])


def _descent(unit: str, by: Expr, error: Expr) -> Expr:
    """Return minus the derivative of the loss ½δ² by one of a student unit's variables."""
    delta = sp.Function("delta")(by)
    own = -_weight[unit] * _mask[unit] * _g(_field[unit])
    return (-(delta**2) / 2).diff(by).subs(delta.diff(by), own.diff(by)).subs(delta, error)


def _expectation(product: Expr) -> Expr:
    """Average a product over the noise, the masks and the fields, which are independent of each other."""
    rest, masks, orders = sp.S.One, "", {}
    for factor in sp.Mul.make_args(product):
        base, power = factor.as_base_exp()
        units = [unit for unit in _UNITS if base.has(_field[unit], _mask[unit])]
        if base == z:
            rest *= 0 if power % 2 else sp.factorial2(power - 1)
        elif not units:
            rest *= factor
        elif base == _mask[units[0]]:
            masks += units[0]
        else:
            orders[units[0]] = None if base.is_Symbol else getattr(base, "derivative_count", 0)
    if rest == 0:
        return rest
    pattern = tuple(orders[unit] for unit in _UNITS if unit in orders)
    name = next(name for name, known in AVERAGES.items() if known == pattern)
    return rest * sp.Symbol("m_" + "".join(sorted(masks, key=_UNITS.index))) * sp.Symbol(name)


def _overlap_rate(left: dict[str, Any], right: dict[str, Any], products: dict[Any, Expr]) -> Expr:
    """Return the limit of N times the change in an overlap, for rows that become combinations of named vectors."""
    after = sp.expand(sum(left[p] * right[q] * products[p, q] for p in left for q in right))
    return sp.expand(sp.limit(sp.expand(N * (after - products["row", "row"])), N, sp.oo))


@functools.cache
def terms() -> dict[str, Expr]:
    """Return each summand and each rate, by name. The symbol m_ia stands for E[m_i m_a], and so on."""
    y_i, f_a, noise = _field["i"], _field["a"], noise_std * z

    def delta(unit: str, error: Expr) -> Expr:
        return _descent(unit, _field[unit], error)

    readout = _descent("i", _weight["i"], _error("a"))
    summands = {
        # By Stein's lemma Δ_i·f_b averages to Σ_a C_ab ∂Δ_i/∂f_a. Δ_i depends on f_a through δ, and on y_i itself.
        "cross_term": delta("i", _error("a")).diff(f_a),
        "own_term": delta("i", _error("a")).diff(y_i),
        "quartic_term": delta("i", _error("a")) * delta("k", _error("b")),
        "noise_term": delta("i", noise) * delta("k", noise),
        "gradient_term": readout,
        "field_term": readout.subs(_g(y_i), y_i),
    }

    # A row becomes (1 − decay/N)·J + (lr/N)·mean(Δ·ξ). Only an example's product with itself has ξ·ξ = N.
    Q, R, G_ik, G_ki, G_in, D, F, w_i = sp.symbols("Q R G_ik G_ki G_in D F w_i")
    moved = {"row": 1 - decay / N, "step": lr / N}
    students = {("row", "row"): Q, ("step", "row"): G_ik, ("row", "step"): G_ki, ("step", "step"): N * D / batch}
    # On the sphere, Q_ik is rescaled by both norms.
    t, dQ, dR, dQ_ii, dQ_kk = sp.symbols("t dQ dR dQ_ii dQ_kk")
    Q_ii, Q_kk = sp.symbols("Q_ii Q_kk", positive=True)
    back_i, back_k = sp.sqrt(Q_ii / (Q_ii + t * dQ_ii)), sp.sqrt(Q_kk / (Q_kk + t * dQ_kk))
    return {name: _expectation(summand) for name, summand in summands.items()} | {
        "Q_rate": _overlap_rate(moved, moved, students),
        "R_rate": _overlap_rate(moved, {"row": 1}, {("row", "row"): R, ("step", "row"): G_in}),
        "w_rate": sp.expand(N * ((1 - decay_w / N) * w_i + lr_w / N * F - w_i)),
        "Q_on_sphere": ((Q + t * dQ) * back_i * back_k).diff(t).subs(t, 0),
        "R_on_sphere": ((R + t * dR) * back_i).diff(t).subs(t, 0),
    }
