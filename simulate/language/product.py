"""The product (mask·W)(mask·x) over a window, and its derivatives, in as few calls of BLAS as the masks allow.

Inputs that meet the same masked matrix form a *set*: the whole window, unless the weights' mask differs between steps
or between rows of the batch. Gates that see the same masked input form a *group*. Each set and group is one product.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from orderparams.model.checks import Array

from .buffers import Buffers


class Product:
    """One matrix under one window's masks. `x` is (step, row, column), and so are the results."""

    def __init__(self, W: Array, x: Array, on_x: Array | None, on_W: Array | None, gates: int, scratch: Buffers):
        (steps, batch, columns), self._scratch = x.shape, scratch
        self._x, self._on_W, self._gates = x[:, :, None], on_W, gates
        self._on_x = None if on_x is None else on_x[:, :, :, 0]
        self._groups = 1 if on_x is None else on_x.shape[2]
        self._masked = self._x if on_x is None else scratch("x", steps, batch, self._groups, columns)
        self._by_step, self._by_row = (on_W is not None and on_W.shape[axis] > 1 for axis in (0, 1))
        if on_W is not None:
            by_gate = W.reshape(gates, -1, columns)
            W = np.multiply(by_gate, on_W, out=scratch("W", *on_W.shape[:2], *by_gate.shape))
        sets = steps if self._by_step else batch if self._by_row else 1
        self._W = W.reshape(sets, self._groups, -1, columns)

    def _arranged(self, array: Array, by_step: bool = False) -> Array:
        """View (step, row, ...) as (set, group, input, column)."""
        array = array.reshape(*array.shape[:2], self._groups, -1)
        if self._by_row:
            return array.transpose(1, 2, 0, 3)
        return (array if by_step or self._by_step else array.reshape(1, -1, *array.shape[2:])).swapaxes(1, 2)

    def forward(self, out: Array) -> None:
        """Write the product into `out`."""
        masked, W = self._arranged(self._masked), self._W.swapaxes(2, 3)
        _multiply(self._x, self._on_x, self._masked, masked, W, self._arranged(out))

    def forward_steps(self, out: Array) -> Iterator[int]:
        """Do `forward` a step at a time, and yield each step's number, so that a cell can write the next one's x."""
        masked, W, out = self._arranged(self._masked, True), self._W.swapaxes(2, 3), self._arranged(out, True)
        for step, operands in enumerate(_along_time(self._x, self._on_x, self._masked, masked, W, out)):
            _multiply(*operands)
            yield step

    def backward(self, d_out: Array, dx: Array) -> None:
        """Write the derivative by x into `dx`."""
        each = self._by_group(dx)
        _multiply_back(self._arranged(d_out), self._W, self._on_x, self._arranged(each), each, dx)

    def backward_steps(self, d_out: Array, dx: Array) -> Iterator[int]:
        """From the last step on, yield a step for a cell to write `d_out` at, and then put its slope in `dx`."""
        each = self._by_group(dx[None])
        arranged, each = self._arranged(each, True)[0], each[0]
        operands = list(_along_time(self._arranged(d_out, True), self._W, self._on_x))
        for step in reversed(range(len(d_out))):
            yield step
            slope, W, on_x = operands[step]
            _multiply_back(slope, W, on_x, arranged, each, dx)

    def _by_group(self, dx: Array) -> Array:
        steps, batch, columns = dx.shape
        return dx[:, :, None] if self._groups == 1 else self._scratch("dx", steps, batch, self._groups, columns)

    def add_gradient(self, d_out: Array, dW: Array) -> None:
        """Add the derivative by W, over all steps."""
        each = self._scratch("dW", *self._W.shape)
        np.matmul(self._arranged(d_out).swapaxes(2, 3), self._arranged(self._masked), out=each)
        if self._on_W is not None:
            each.reshape(*self._on_W.shape[:2], self._gates, -1, dW.shape[1])[...] *= self._on_W
        dW += (each if len(each) == 1 else each.sum(axis=0)).reshape(dW.shape)


def _along_time(first: Array, *others: Array | None) -> Iterator[tuple[Any, ...]]:
    """Zip arrays along their steps. One that has a single step, or is None, serves all."""

    def steps(array: Array | None) -> Iterable[Array | None]:
        if array is None:
            return itertools.repeat(None)
        return itertools.repeat(array[0]) if len(array) == 1 else array

    return zip(first, *map(steps, others), strict=False)


def _multiply(x: Array, on_x: Array | None, masked: Array, arranged: Array, W: Array, out: Array) -> None:
    """`arranged` is a view of `masked`, which is x itself if that has no mask."""
    if on_x is not None:
        np.multiply(x, on_x, out=masked)
    np.matmul(arranged, W, out=out)


def _multiply_back(d_out: Array, W: Array, on_x: Array | None, arranged: Array, each: Array, dx: Array) -> None:
    """`arranged` is a view of `each`, which is `dx` itself if there is one group."""
    np.matmul(d_out, W, out=arranged)
    if on_x is not None:
        each *= on_x
    if each.shape[-2] > 1:
        each.sum(axis=-2, out=dx)
