"""Which family an activation belongs to, and the named Gaussian averages of a student–teacher pair."""

from typing import Any

import sympy as sp

from ..model.activations import BUILT_IN
from . import gaussian
from .gaussian import Expr, Factor, Matrix, x
from .update import AVERAGES

# Above this degree a polynomial's E[g'g'gg] takes minutes to compile, so it goes by quadrature.
MAX_DEGREE = 10

_CLOSED_FORMS = {
    "erf": gaussian.erf_average,
    "polynomial": gaussian.polynomial_average,
    "ramp": gaussian.ramp_average,
}
_KINKED = (sp.Piecewise, sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.Mod, sp.frac)


def expression(activation: Any) -> Expr:
    """Return an activation as an expression in `x`."""
    if isinstance(activation, str):
        return sp.sympify(BUILT_IN[activation], {"x": x})
    return activation.subs(*activation.free_symbols, x)


def family(activation: Any) -> str:
    """Return "erf", "polynomial" or "ramp", which have closed forms, or "smooth"."""
    g = expression(activation)
    if g.has(sp.I, sp.oo, -sp.oo, sp.zoo, sp.nan):
        raise ValueError(f"the activation {activation} is not real and finite; give one that is, for every field")
    if g.has(*_KINKED):
        if all(slope.is_number for slope in gaussian.slopes(g)):
            return "ramp"
        raise ValueError(
            f"the activation {activation} is not smooth, so quadrature cannot reach 1e-6; give a smooth expression, "
            "or one that is straight on each side of 0, such as Max(x, x/10)"
        )
    if g.is_polynomial(x) and sp.degree(g, x) <= MAX_DEGREE:
        return "polynomial"
    return "erf" if activation == "erf" else "smooth"


def has_closed_form(student: Any, teacher: Any) -> bool:
    return family(student) == family(teacher) != "smooth"


def average(name: str, student: Any, teacher: Any, C: Matrix, of_teacher: list[Expr]) -> Expr:
    """Return one of `AVERAGES` for fields of covariance C. `of_teacher` is 1 for a teacher's field, and else 0."""
    g, other, closed_form = expression(student), expression(teacher), _CLOSED_FORMS[family(student)]
    mixed = [g + which * (other - g) for which in of_teacher]
    orders = AVERAGES[name]
    if orders[0] is None:  # Stein's lemma
        return C[0, 1] * closed_form([Factor(mixed[1], 1)], C[1:, 1:])
    return closed_form([Factor(each, order or 0) for each, order in zip(mixed, orders, strict=True)], C)
