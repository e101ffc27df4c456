"""Which step a model runs. A new kind of network joins the engines here."""

import functools
from typing import Any, NamedTuple

from ..model.network import Network
from ..model.recurrent import Recurrent
from ..model.two_layer import TwoLayer
from . import activation, masks, recurrent, two_layer
from .compiler import binding
from .example import Example, empty_example

RECURRENT = binding("recurrent", step=recurrent.step)


class Step(NamedTuple):
    """The arguments of a step, after its binding."""

    options: Any
    layout: masks.Plan
    example: Example


@functools.cache
def _two_layer(student: Any, teacher: Any) -> Any:
    own, theirs = activation.functions(student), activation.functions(teacher)
    name = f"two_layer({own.__name__}, {theirs.__name__})"
    return binding(name, step=two_layer.step, student=own.value, slope=own.slope, teacher=theirs.value)


def prepare(model: Network, dtype: Any, evaluation: bool = False) -> tuple[Any, Step]:
    """Return the binding whose `step` runs the model, and fresh arrays for it."""
    layout = masks.plan(model, evaluation)
    example = empty_example(model, layout, dtype)
    if isinstance(model, Recurrent):
        return RECURRENT, Step(recurrent.options(model, layout, dtype), layout, example)
    assert isinstance(model, TwoLayer)
    return _two_layer(*model.activations), Step(two_layer.Options(model.readout_update == "field"), layout, example)
