"""The arrays that a network step reads and writes, for one example in each lane.

A step maps fields, small weights and masks to Δ, minus the loss's derivative by each student field, and to the same
for the small weights. It does not know whether the fields come from real weights, the chain or a quadrature.
"""

from typing import Any, NamedTuple

from ..model.checks import Array
from ..model.network import Network
from .lanes import allocate
from .masks import Plan


class Example(NamedTuple):
    fields: Array  # (pass, step, student row)
    teacher_fields: Array  # (step, teacher row)
    noise: Array  # by step, with its standard deviation applied
    masks: Array
    weights: Array
    teacher: Array
    delta: Array  # like `fields`
    descent: Array  # like `weights`


def empty_example(model: Network, layout: Plan, dtype: Any) -> Example:
    (K, M), weights = model.rows, model.size(model.K)
    return Example(
        fields=allocate(model.passes, model.steps, K, dtype=dtype),
        teacher_fields=allocate(model.steps, M, dtype=dtype),
        noise=allocate(model.steps, dtype=dtype),
        masks=allocate(layout.size, dtype=dtype, fill=1),
        weights=allocate(weights, dtype=dtype),
        teacher=allocate(model.size(model.M), dtype=dtype),
        delta=allocate(model.passes, model.steps, K, dtype=dtype),
        descent=allocate(weights, dtype=dtype),
    )
