"""One recurrent layer over a window, forward and backward."""

import numpy as np

from orderparams.kernels.cells import CELLS
from orderparams.kernels.compiler import kernel
from orderparams.model.checks import Array

from . import loops
from .buffers import Buffers, add_rows, take_rows, whole
from .masks import Sites
from .product import Product
from .weights import Weights

_IN_CELL = ("state", "update", "zoneout_h", "zoneout_c")


class Layer:
    """It carries its state from one window to the next, and keeps what `backward` needs of the last."""

    def __init__(self, weights: Weights, depth: int, batch: int) -> None:
        model, dtype = weights.model, weights.vector.dtype
        self._weights, self._depth, self._gates, self._cell = weights, depth, model.gates, CELLS.index(model.cell)
        self._scratch, self._scratch_ih, self._scratch_hh = Buffers(dtype), Buffers(dtype), Buffers(dtype)
        self._forward, self._backward = (kernel(f, variant=dtype) for f in (loops.step_forward, loops.step_backward))
        self.state = np.zeros((2, batch, whole(model.widths[depth + 1])), dtype)
        self._unmasked = np.ones((1, 1, 1, 1, self.state.shape[2]), dtype)

    def _pair(self, of: Weights, kind: str) -> tuple[Array, Array]:
        return of[f"rnn.{kind}_ih_l{self._depth}"], of[f"rnn.{kind}_hh_l{self._depth}"]

    def forward(self, x: Array, sites: Sites, which: Array | None = None) -> Array:
        """Return h after every step. Given `which`, the inputs are ``x[0, which]``, and each is multiplied once."""
        steps, (_, batch, units) = len(x if which is None else which), self.state.shape
        here = {site: mask for (depth, site), mask in sites.items() if depth == self._depth}
        X, H = self._scratch("sums", 2, steps, batch, self._gates * units)
        h, c = self._scratch("states", 2, steps + 1, batch, units)
        h[0], c[0] = self.state
        masks = tuple(here.get(site, self._unmasked)[:, :, 0, 0] for site in _IN_CELL)
        self._tape = self._cell, (X, H), (h, c), masks

        (W_ih, W_hh), biases = self._pair(self._weights, "weight"), self._pair(self._weights, "bias")
        self._ih = Product(W_ih, x, here.get("input"), here.get("input weights"), self._gates, self._scratch_ih)
        self._hh = Product(W_hh, h[:-1], here.get("recurrent"), here.get("weights"), self._gates, self._scratch_hh)
        self._which, self._distinct = which, X if which is None else self._scratch("X", *x.shape[:2], X.shape[2])
        self._ih.forward(self._distinct)
        if which is not None:
            take_rows(self._distinct[0], which, X)
        for step in self._hh.forward_steps(H):
            self._forward(step, *self._tape, biases)
        self.state[0], self.state[1] = h[-1], c[-1]
        return np.asarray(h[1:])

    def backward(self, above: Array, gradient: Weights) -> Array:
        """From the derivative by h at every step, add to the gradient, and return the derivative by x."""
        X, H = self._tape[1]
        (dW_ih, dW_hh), d_biases = self._pair(gradient, "weight"), self._pair(gradient, "bias")
        carried = self._scratch("slopes", 3, *above.shape[1:])
        carried.fill(0)
        slopes = above, *carried
        for step in self._hh.backward_steps(H, carried[0]):
            self._backward(step, *self._tape, d_biases, slopes)
        self._hh.add_gradient(H, dW_hh)
        if self._which is not None:
            self._distinct.fill(0)
            add_rows(self._distinct[0], self._which, X)
        self._ih.add_gradient(self._distinct, dW_ih)
        dx = self._scratch("dx", *self._distinct.shape[:2], dW_ih.shape[1])
        self._ih.backward(self._distinct, dx)
        return dx
