"""Turns sympy expressions into the source of kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy as sp

from .gaussian import Expr

_VECTOR_FUNCTIONS = ("exp", "erf", "tanh", "softplus", "sigmoid", "cosine")
_LIBRARY_FUNCTIONS = ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "erfc")


class Printer:
    """Prints one function. With `variances`, roots and reciprocals are those that rounding cannot break."""

    def __init__(self, parameters: Sequence[Any], variances: bool = False) -> None:
        self._parameters = [str(parameter) for parameter in parameters]
        self._variances = variances

    def function(self, decorator: str, name: str, results: Sequence[Expr], into: str | None = None) -> str:
        """Return a function that returns `results`, or stores them in the row `into`."""
        shared, results = sp.cse(list(results), sp.numbered_symbols("s"), order="none")
        numbers: dict[Expr, Expr] = {}
        lines = []
        for symbol, value in shared:
            if (value := value.xreplace(numbers)).is_number:
                numbers[symbol] = value
            else:
                lines.append(f"{symbol} = {self.text(value)}")
        results = [sp.sympify(result).xreplace(numbers) for result in results]
        if into:
            lines += [f"{into}[{slot}] = {self.text(result)}" for slot, result in enumerate(results)]
        else:
            lines.append("return " + ", ".join(self._result(result, decorator) for result in results))
        parameters = ", ".join(f"{parameter}: Any" for parameter in self._parameters)
        header = f"{decorator}\n" * bool(decorator) + f"def {name}({parameters}) -> {'None' if into else 'Any'}:"
        return "\n    ".join([header, *(lines or ["pass"])]) + "\n"

    def _result(self, result: Expr, decorator: str) -> str:
        constant = decorator == "@elementwise" and sp.sympify(result).is_number
        return f"maths.like({self._parameters[0]}, {self.text(result)})" if constant else self.text(result)

    def text(self, expr: Expr) -> str:
        expr = sp.sympify(expr)
        if expr.is_number:
            return repr(float(expr))
        if expr.is_Symbol:
            return str(expr)
        if expr.is_Add:
            return "(" + " + ".join(sorted(map(self.text, expr.args))) + ")"
        if expr.is_Mul:
            return self._product(expr)
        if expr.is_Pow:
            return self._power(*expr.args)
        return self._call(expr)

    def _product(self, expr: Expr) -> str:
        """Multiply in the order of the parameters, so that what a loop leaves unchanged comes first."""
        number, rest = expr.as_independent(*expr.free_symbols, as_Add=False)
        order = {name: position for position, name in enumerate(self._parameters)}
        texts = sorted(map(self.text, sp.Mul.make_args(rest)), key=lambda text: (order.get(text, len(order)), text))
        return ("" if number == 1 else "-" if number == -1 else f"{self.text(number)} * ") + " * ".join(texts)

    def _power(self, base: Expr, exponent: Expr) -> str:
        if not (exponent.is_number and float(2 * exponent).is_integer()):
            return f"maths.exp({self.text(exponent * sp.log(base))})"
        halves, text = int(2 * exponent), self.text(base)
        if self._variances and (halves < 0 or halves % 2):
            text = f"maths.{'root' if halves > 0 else 'inverse_root' if halves % 2 else 'inverse'}({text})"
        else:
            text = f"maths.sqrt({text})" if halves % 2 else text if base.is_Symbol else f"({text})"
            text = f"(1.0 / {text})" if halves < 0 else text
        power = abs(halves) if halves % 2 else abs(halves) // 2
        return text if power == 1 else f"{text}**{power}"

    def _call(self, expr: Expr) -> str:
        name, arguments = expr.func.__name__, [self.text(argument) for argument in expr.args]
        if name in _VECTOR_FUNCTIONS or (name == "asin" and self._variances):
            return f"maths.{name}({', '.join(arguments)})"
        if name in _LIBRARY_FUNCTIONS:
            return f'{arguments[0]}.each("{name}")'
        if name == "Max":
            return functools.reduce(lambda left, right: f"max({left}, {right})", sorted(arguments))
        if name in (special := {"held": "({})", "Heaviside": "maths.step({})", "log": "maths.checked_log({})"}):
            return special[name].format(arguments[0])
        if name in ("sech", "csch", "coth", "sec", "csc", "cot"):
            return self._power(expr._reciprocal_of(*expr.args), sp.S.NegativeOne)
        known = ", ".join(sorted(("exp", "log", "erf", "tanh", "sech", *_LIBRARY_FUNCTIONS)))
        raise ValueError(f"the activation uses {name}, which cannot be compiled; write it with powers and {known}")


def hoist(expr: Expr, groups: Sequence[set[Expr]], common: set[Expr], names: Sequence[str]) -> tuple[Expr, list[Any]]:
    """Cut out of `expr` what can be computed before an inner loop.

    Returns what is left, and two lists: the largest parts that depend on `common` alone, and those that depend on it
    and on one of `groups`. What is left refers to them as ``name[slot]``; the first name is that of the common parts.
    The groups are alike, so they share one list, written in the symbols of the first.
    """
    tables: list[dict[Expr, int]] = [{}, {}]
    renames = [dict(zip(sorted(group, key=str), sorted(groups[0], key=str), strict=True)) for group in groups]

    @functools.cache
    def symbols(part: Expr) -> frozenset[Expr]:
        return frozenset([part]) if part.is_Symbol else frozenset().union(*map(symbols, part.args))

    def level(part: Expr) -> int | None:
        return next((n for n, group in enumerate([set(), *groups]) if symbols(part) <= common | group), None)

    @functools.cache
    def cut(part: Expr) -> Expr:
        if part.is_number or (part.is_Symbol and level(part) is None):
            return part
        if (n := level(part)) is not None:
            table, key = (tables[1], part.xreplace(renames[n - 1])) if n else (tables[0], part)
            return sp.Symbol(f"{names[n]}[{table.setdefault(key, len(table))}]")
        if not (part.is_Add or part.is_Mul):
            return part.func(*map(cut, part.args))
        levels = [level(argument) for argument in part.args]
        joined = min((n for n in levels if n), default=0)  # common parts go with a group, if one is there
        sorted_out = sp.sift(zip(levels, part.args, strict=True), lambda item: joined if item[0] == 0 else item[0])
        inner = [cut(argument) for _, argument in sorted_out.pop(None, [])]
        return part.func(*inner, *(cut(part.func(*(each for _, each in same))) for same in sorted_out.values()))

    return cut(expr), [list(table) for table in tables]
