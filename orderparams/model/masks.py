"""The table of masks that every list of rules is lowered to. Nothing outside `rules` looks at a rule's class."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import schedule
from .schedule import Rate

SITES = ("input", "recurrent", "weights", "state", "update", "zoneout_h", "zoneout_c", "output", "embedding")
SAMPLINGS = ("bernoulli", "fixed", "gaussian")
# In a product of up to four masks, how often each distinct unit can appear.
PATTERNS = ((), (1,), (2,), (1, 1), (3,), (2, 1), (1, 1, 1), (4,), (3, 1), (2, 2), (2, 1, 1), (1, 1, 1, 1))


class Architecture(NamedTuple):
    """What a rule needs to know of a network. `cell` is None in a two-layer network."""

    cell: str | None = None
    layers: int = 1
    tokens: bool = False


@dataclass(frozen=True, kw_only=True)
class Mask:
    """One independently drawn mask.

    Attributes
    ----------
    sites, layer
        Where it multiplies. The output site belongs to the top layer.
    per
        How long it lasts: a ``"step"`` or a ``"sequence"``.
    rows
        Which rows of the weight matrix that it feeds share it: ``"all"``, those of a ``"gate"``, or one ``"row"``.
    whole_rows
        One draw covers a whole row, not one weight.
    shared_by_batch
        The examples of a batch share it.
    inverted
        It is divided by `keep`, so that its mean is 1.
    eval_scale
        What replaces its mean in evaluation.
    gaussian_inference
        Evaluation averages the activation over the field that it would produce.
    """

    sites: tuple[str, ...]
    layer: int = 0
    per: str = "step"
    rows: str = "all"
    whole_rows: bool = False
    shared_by_batch: bool = False
    keep: Rate
    sampling: str
    inverted: bool
    eval_scale: float | str | None = None
    gaussian_inference: bool = False

    @property
    def on_inputs(self) -> bool:
        """Whether it acts on the first layer's inputs, or on the weights that read them."""
        return self.sites == ("input",) and self.layer == 0

    def shape(self, length: int, gates: int, units: int, columns: int) -> tuple[int, int, int, int]:
        """Return its draws for one sequence, along (step, gate, row, column). An axis of 1 is shared."""
        return (
            length if self.per == "step" else 1,
            1 if self.rows == "all" else gates,
            units if self.rows == "row" else 1,
            1 if self.whole_rows else columns,
        )

    def mean(self, t: ArrayLike) -> Any:
        """Return the factor that stands for it in evaluation, unless `eval_scale` overrides that."""
        return 1.0 if self.inverted else schedule.at(self.keep, t)

    def check_count(self, units: int) -> None:
        """Refuse a fixed count that is not whole."""
        for keep in schedule.values(self.keep) if self.sampling == "fixed" else ():
            if abs(keep * units - round(keep * units)) > 1e-9:
                below = int(keep * units)
                options = " or ".join(f"{n / units:.12g}" for n in (below, below + 1) if n)
                raise ValueError(
                    f'keep={keep:g} keeps {keep * units:g} of {units} units; sampling="fixed" needs a whole number: '
                    f"use keep={options}"
                )


def evaluation_scale(masks: Iterable[Mask], t: ArrayLike, students: Any, mixed: Any) -> Any:
    """Return the factor on the student's output in evaluation, given E[student²] and E[student·teacher] without it."""
    scale: Any = 1.0
    for mask in masks:
        if mask.eval_scale == "optimal":
            return mixed / np.where(students > 0, students, np.inf)
        if "output" in mask.sites:
            scale = scale * (mask.mean(t) if mask.eval_scale is None else mask.eval_scale)
    return scale
