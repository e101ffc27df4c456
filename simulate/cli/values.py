"""Reads the values of flags: schedules, rules, activations and arrays."""

import argparse
import ast
import functools
from collections.abc import Callable
from typing import Any

import orderparams as op
from orderparams.model.activations import BUILT_IN
from orderparams.model.rules import Rule

RULES = {name: each for name, each in vars(op).items() if isinstance(each, type) and issubclass(each, Rule)}


def _explained(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse shows the message of its own error type only."""

    @functools.wraps(read)
    def explained(text: str) -> Any:
        try:
            return read(text)
        except (ValueError, TypeError, SyntaxError) as error:
            raise argparse.ArgumentTypeError(f"cannot read {text!r}: {error}") from None

    return explained


def _value(node: ast.expr) -> Any:
    """Evaluate literals, bare words, and calls of the rules and of Schedule."""
    if isinstance(node, ast.Name):
        return node.id
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    known = {**RULES, "Schedule": op.Schedule, "Schedule.curriculum": op.Schedule.curriculum}
    if (name := ast.unparse(node.func)) not in known:
        raise ValueError(f"{name} is unknown; choose from {', '.join(known)}")
    build: Any = known[name]
    return build(*map(_value, node.args), **{str(each.arg): _value(each.value) for each in node.keywords})


@_explained
def value(text: str) -> Any:
    """Read what one would write in Python: 0.5, [1, -1], Schedule([0, 50], [1, 0.1]) or Zoneout(drop=0.1)."""
    return _value(ast.parse(text.strip(), mode="eval").body)


@_explained
def activation(text: str) -> Any:
    if text in BUILT_IN:
        return text
    if text.isidentifier() and text != "x":
        raise ValueError(f"choose from {', '.join(BUILT_IN)}, or give an expression in x")
    import sympy

    return sympy.sympify(text)
