"""What is kept of one point: its status, and its numbers as named arrays."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..model.state import State
from ..results import labelled
from ..results.ensemble import Ensemble
from ..results.labelled import Variables
from ..results.trajectory import Result
from .grid import Point

OK = "ok"


class Outcome(NamedTuple):
    """`final` is false if the machine failed, and not the job. Such a point is worth another try, and is not stored."""

    status: str
    variables: Variables
    final: bool = True


def cause(error: BaseException) -> str:
    """Return an error as a status."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def evaluate(job: Callable[..., Any], point: Point, seed: int) -> Outcome:
    """Run the job at one point. Only an interrupt gets out."""
    try:
        value = job(rng=point.generator(seed), **point.keywords)
        return Outcome(_status(value), _variables(value, None))
    except (Exception, SystemExit) as error:
        return Outcome(cause(error), {}, final=not isinstance(error, MemoryError | OSError | ImportError))


def _status(value: Any) -> str:
    """A simulation does not raise when it blows up, so look."""
    if isinstance(value, Ensemble) and value.diverged.any():
        return f"diverged: {value.diverged.sum()} of {len(value)} replicas"
    if isinstance(value, Result) and not np.isfinite(value.Q).all():
        return "diverged: Q is not finite"
    if isinstance(value, float | np.floating) and not np.isfinite(value):
        return f"not finite: the job returned {value}"
    if isinstance(value, Mapping):
        results = (each for each in value.values() if isinstance(each, Result | Mapping))
        return next((status for status in map(_status, results) if status != OK), OK)
    return OK


def _variables(value: Any, name: str | None) -> Variables:
    """`name` is that of a dictionary's entry, and goes before the names of whatever the entry holds."""
    prefix = "" if name is None else f"{name}_"
    if isinstance(value, Result | State):
        found = labelled.variables(value) | {key: ((), each) for key, each in labelled.provenance(value).items()}
    elif hasattr(value, "coords") and hasattr(value, "dims"):  # from xarray
        dataset: Any = value if isinstance(value, Mapping) else value.to_dataset(name="value")
        found = {key: (each.dims, each.values) for key, each in dataset.variables.items()}
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        merged: Variables = {}
        for key, each in (value if isinstance(value, Mapping) else value._asdict()).items():
            entry = _variables(each, f"{prefix}{key}")
            if shared := entry.keys() & merged.keys():
                raise ValueError(f"the job returned two things that would both be named {min(shared)!r}; rename one")
            merged |= entry
        return merged
    else:
        name = "value" if name is None else name
        array = _array(name, value)
        return {name: (tuple(f"{name}_{axis}" for axis in range(array.ndim)), array)}
    return {
        f"{prefix}{key}": (tuple(f"{prefix}{axis}" for axis in axes), _array(key, each))
        for key, (axes, each) in found.items()
    }


def _array(name: str, value: Any) -> Any:
    """Copy, because a job may fill the same buffer again at its next point."""
    with contextlib.suppress(ValueError):  # ragged
        array = np.array(value)
        if array.dtype.kind in "biufcU":
            return array
        if array.dtype == object and all(isinstance(each, str) for each in array.flat):
            return array.astype(str)
    raise TypeError(
        f"the job returned a {type(value).__name__} for {name!r}; "
        "return a number, a text, an array, a result, a State, or a dictionary of those"
    )
