"""The compiled loops between the matrix products."""

import math
from typing import Any

from orderparams.kernels import cells
from orderparams.kernels.compiler import stage
from orderparams.kernels.lanes import lanes, rows_of_lanes
from orderparams.kernels.maths import exp, total
from orderparams.model.checks import Array

from ..engines import streams


@stage
def _at(mask: Array, step: int, row: int) -> Any:
    """Return the index into a mask that broadcasting would use."""
    return min(step, mask.shape[0] - 1), min(row, mask.shape[1] - 1)


@stage
def _cell_masks(masks: Any, step: int, row: int) -> Any:
    state, update, zoneout_h, zoneout_c = masks
    return (
        rows_of_lanes(state)[_at(state, step, row)],
        rows_of_lanes(update)[_at(update, step, row)],
        rows_of_lanes(zoneout_h)[_at(zoneout_h, step, row)],
        rows_of_lanes(zoneout_c)[_at(zoneout_c, step, row)],
    )


@stage
def _add(target: Any, source: Any) -> None:
    for k in range(len(target)):
        target[k] += source[k]


@stage
def step_forward(_: Any, step: int, cell: int, sums: Any, states: Any, masks: Any, biases: Any) -> None:
    """Add the biases to the sums X and H, and take the states h and c of every row one step on."""
    X, H = rows_of_lanes(sums[0])[step], rows_of_lanes(sums[1])[step]
    h, c = rows_of_lanes(states[0])[step:], rows_of_lanes(states[1])[step:]
    for row in range(len(X)):
        _add(X[row], rows_of_lanes(biases[0]))
        _add(H[row], rows_of_lanes(biases[1]))
        cells.forward(cell, X[row], H[row], h[0, row], c[0, row], _cell_masks(masks, step, row), h[1, row], c[1, row])


@stage
def step_backward(_: Any, step: int, cell: int, sums: Any, states: Any, masks: Any, d_biases: Any, slopes: Any) -> None:
    """Turn X and H into derivatives, and add those to the biases' gradients.

    `slopes` holds the derivatives by h from above, at every step; by h through the next step's H; and by h and c
    through the next step's cell, which are taken one step back.
    """
    X, H = rows_of_lanes(sums[0])[step], rows_of_lanes(sums[1])[step]
    h, c = rows_of_lanes(states[0])[step], rows_of_lanes(states[1])[step]
    above, through_H = rows_of_lanes(slopes[0])[step], rows_of_lanes(slopes[1])
    dh, dc = rows_of_lanes(slopes[2]), rows_of_lanes(slopes[3])
    for row in range(len(X)):
        _add(dh[row], above[row])
        _add(dh[row], through_H[row])
        cells.backward(cell, X[row], H[row], h[row], c[row], _cell_masks(masks, step, row), dh[row], dc[row])
        _add(rows_of_lanes(d_biases[0]), X[row])
        _add(rows_of_lanes(d_biases[1]), H[row])


@stage
def softmax(_: Any, vocabulary: int, targets: Array, logits: Array, probabilities: Array, losses: Array) -> None:
    """Fill each row's probabilities, which are zero in the padding, and minus the log of its target's."""
    for n in range(len(targets)):
        row, largest = rows_of_lanes(probabilities)[n], logits[n, 0]
        for k in range(vocabulary):
            largest = max(largest, logits[n, k])
        for k in range(len(row)):
            row[k] = exp(rows_of_lanes(logits)[n, k] - largest)
        for k in range(vocabulary, logits.shape[1]):
            probabilities[n, k] = 0
        partial = row[0]
        for k in range(1, len(row)):
            partial += row[k]
        norm = total(partial)
        for k in range(len(row)):
            row[k] *= 1 / norm
        losses[n] = math.log(norm) + (largest - logits[n, targets[n]])


@stage
def add_rows(_: Any, table: Array, tokens: Array, rows: Array) -> None:
    """Add each of `rows` to the table's row for its token."""
    for n in range(len(tokens)):
        _add(rows_of_lanes(table)[tokens[n]], rows_of_lanes(rows)[n])


@stage
def draw_mask(_: Any, stream: Array, draw: Array, settings: Array, values: Array) -> None:
    streams.draw_mask(lanes(stream), draw, settings, lanes(values))
