"""Order-parameter theory of online learning in teacher–student networks, with dropout.

Some names load on first use, so that solving a built-in model imports neither sympy nor matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .model.recurrent import Recurrent
from .model.rules import (
    DropConnect,
    Dropout,
    EmbeddingDropout,
    InputDropout,
    LockedDropout,
    NonRecurrentDropout,
    RecurrentDropout,
    RNNDrop,
    VariationalDropout,
    WeightDrop,
    Zoneout,
)
from .model.schedule import Schedule
from .model.state import State
from .model.two_layer import TwoLayer
from .results.ensemble import Ensemble
from .results.trajectory import DivergenceError, Trajectory
from .theory.error import generalization_error
from .theory.hermite import QuadratureError
from .theory.solve import Drift, drift, solve
from .theory.symmetry import SymmetryWarning

if TYPE_CHECKING:
    from .derive.equations import equations
    from .results.plot import plot

__version__ = "0.1.0"

_ON_FIRST_USE = {
    "equations": ".derive.equations",
    "plot": ".results.plot",
}

__all__ = [
    "DivergenceError",
    "Drift",
    "DropConnect",
    "Dropout",
    "EmbeddingDropout",
    "Ensemble",
    "InputDropout",
    "LockedDropout",
    "NonRecurrentDropout",
    "QuadratureError",
    "RNNDrop",
    "Recurrent",
    "RecurrentDropout",
    "Schedule",
    "State",
    "SymmetryWarning",
    "Trajectory",
    "TwoLayer",
    "VariationalDropout",
    "WeightDrop",
    "Zoneout",
    "drift",
    "equations",
    "generalization_error",
    "plot",
    "solve",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
