"""The equations of a recurrent network and its error, by Sobol quadrature over fields, noise and masks.

With z standard normal, the fields are W z, for a root W of C whose teacher rows never change. So the labels of the
points are computed once. Rows behind an input mask see μ·z plus independent noise, which is shared as the mask is: by
a pass, by a gate, or by no other row. Calling u what row i sees of all fields,

    G_ib = Σ_steps E[Δ_i u_b]        D_ik = S_ik Σ_steps E[Δ_i Δ_k]

so no second derivatives are needed. Δ is linear in the label noise, which therefore adds only a term to D. That term
is sampled apart: left in G, the fixed noise of the points would be something for the student to fit.
"""

import copy
import itertools
import math
import threading
from collections.abc import Sequence

import numpy as np

from .. import machine
from ..kernels import batches, masks, steps
from ..kernels.compiler import kernel
from ..kernels.generated import terms
from ..kernels.lanes import allocate, padded
from ..model.checks import Array
from ..model.network import DECAY, DECAY_W, KEEP, LR, LR_W, NOISE
from ..model.recurrent import Recurrent
from ..model.schedule import Schedule
from ..model.state import State
from . import moments, sobol
from .system import OutOfRange, System

SAMPLED = True
# By default the error averages over this many steps of sequences. `points=` can raise it only so far.
_ERROR_STEPS, _MOST_ERROR_POINTS = 2**18, 2**17
# The error of a solution is estimated from at most this many slices of each scramble.
_SAMPLE_SLICES = 8
# The label noise's part of D is sampled in one of this many slices.
_NOISE_STRIDE = 8
_FIRST_POINTS, _MOST_NUMBERS = 2**13, 2**27
# So many of the largest standard error are to stay below this fraction of the largest entry, or below rounding.
_STANDARD_ERRORS, _ACCURACY, _ROUNDING = 2.5, 0.01, 1e-7


def _symmetric_root(C: Array) -> Array:
    """Unlike a Cholesky factor, this is continuous where C is singular."""
    values, vectors = np.linalg.eigh(C)
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)


def _root(C: Array, K: int) -> Array:
    """Return W with WWᵀ = C. The last M columns span the teacher's rows, and the first K the rest of the student's."""
    values, vectors = np.linalg.eigh(C[K:, K:])
    inverse = (vectors / np.sqrt(np.where(values > 1e-14 * values.max(), values, np.inf))) @ vectors.T
    W = np.zeros_like(C)
    W[:, K:] = C[:, K:] @ inverse
    W[:K, :K] = _symmetric_root(C[:K, :K] - W[:K, K:] @ W[:K, K:].T)
    return W


class Equations(System):
    """Without `points`, takes as many as bring the drift at `state` within 1% of its largest entry."""

    model: Recurrent

    def __init__(self, model: Recurrent, state: State, points: int | None = None) -> None:
        super().__init__(model, state)
        self._own = threading.local()  # each thread's arrays for the step
        self.error_options = {"points": points and min(points, _MOST_ERROR_POINTS)}
        shared = {mask.rows for mask in model.masks if mask.on_inputs}
        # The independent copies of z that the input masks call for, in each pass: for all rows, and for each gate.
        self._copies = ("all" in shared, model.gates * ("gate" in shared))
        self._private = "row" in shared
        self._use(points or _FIRST_POINTS)
        if points is None:
            self._grow()
        # A thresholded mask makes the drift a step function of keep.
        self.roughness = 1e-3 if any(isinstance(mask.keep, Schedule) for mask in model.masks) else 1e-4

    def _use(self, points: int) -> None:
        model, (K, M) = self.model, self.model.rows
        sizes = [1, model.passes * sum(self._copies)]
        sizes = [n * model.length * (K + M) for n in sizes] + [model.passes * model.length * K * self._private]
        of_masks = [
            (int(draw[masks.COUNT]), draw[masks.SAMPLING] == masks.GAUSSIAN) for draw in masks.plan(model).draws
        ]
        self.points = points
        self._parts = list(itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(sizes), None])))
        self._variates = sobol.variates(points, ((sum(sizes) + model.length, True), *of_masks))
        z = self._variates[:, :, self._parts[0]]
        self._labels = _labels(model, self.start.gram, self.teacher, z.reshape(*z.shape[:2], model.length, K + M, -1))

    def _grow(self) -> None:
        """Add points until the drift at the start is accurate, expecting its error to fall as their square root."""
        most = _MOST_NUMBERS * self.points // self._variates.size
        while True:
            rates = np.array([sample.rate(self.pack(self.start), self.start.t) for sample in self._scrambled()])
            error = _STANDARD_ERRORS * rates.std(axis=0, ddof=1).max() / math.sqrt(len(rates))
            allowed = _ACCURACY * np.abs(rates.mean(axis=0)).max() + _ROUNDING
            if error <= allowed:
                return
            if self.points >= most:
                self.doubt = f"{self.points} points leave an error of up to {error:.2g} in the drift; raise points="
                return
            self._use(sobol.check_points(min(int(self.points * max((error / allowed) ** 2, 1.3)), most)) or 0)

    def samples(self) -> Sequence[System]:
        return self._scrambled(_SAMPLE_SLICES)

    def _scrambled(self, slices: int | None = None) -> list["Equations"]:
        """Return these equations from the first slices of each scramble alone."""
        samples = [copy.copy(self) for _ in self._variates]
        for n, sample in enumerate(samples):
            sample._variates, sample._labels = self._variates[n : n + 1, :slices], self._labels[n : n + 1, :slices]
            sample.share = sample._variates.size / self._variates.size
            sample.error_options = {**self.error_options, "scrambles": range(n, n + 1)}
        return samples

    def _seen(self, z: Array, copies: Array, mean: float, second: dict[str, float]) -> Array:
        """Return what each (pass, gate) sees in place of z. Those axes have length 1 where nothing differs."""
        seen = z[None, None] if mean == 1 else np.float32(mean) * z[None, None]
        if not copies.size:
            return seen
        copies = copies.reshape(self.model.passes, sum(self._copies), *z.shape)
        of_pass, of_gate = np.split(copies, [self._copies[0]], axis=1)
        for noise, variance in ((of_pass, second["all"] - second["none"]), (of_gate, second["gate"] - second["all"])):
            if noise.size:
                seen = seen + np.float32(math.sqrt(max(variance, 0))) * noise
        return np.asarray(seen)

    def _sums(
        self,
        group: tuple[Array, Array],
        C: Array,
        vector: Array,
        settings: Array,
        mean: float,
        second: dict[str, float],
    ) -> tuple[Array, Array, Array]:
        """Return G, the products Δ_i Δ_k between passes, and the small weights' descent, summed over some points."""
        slices, labels = group
        if not hasattr(self._own, "step"):
            network, step = steps.prepare(self.model, np.float32)
            self._own.step = network, batches.without_teacher(step)
        network, step = self._own.step
        step.example.weights[:] = vector[:, None]
        model, (K, M) = self.model, self.model.rows
        root = _root(C, K)
        passes, length, size, root32 = model.passes, model.length, self._variates.shape[-1], root.astype(np.float32)
        norms = np.sqrt(np.maximum(C.diagonal()[:K], 0))
        deviation = math.sqrt(max(second["row"] - second["gate"], 0))
        y = padded(passes, length, K, size, dtype=np.float32)
        gates, with_private = max(self._copies[1], 1), np.zeros(K)
        with_z, (products, of_noise) = np.zeros((gates, K // gates * (K + M))), np.zeros((2, passes, passes, K * K))
        descent = allocate(model.size(model.K))
        by_gate = y.reshape(passes, length, gates, -1, size).swapaxes(1, 2)
        quiet = np.where(np.arange(len(settings)) == NOISE, 0, settings)
        noisy = range(0, len(slices) if settings[NOISE] and model.batch < math.inf else 0, _NOISE_STRIDE)
        echo, unused, descend = (
            padded(*y.shape, dtype=np.float32),
            allocate(len(descent)),
            kernel(batches.descend, network),
        )
        for n, variates in enumerate(slices):
            z, copies, private, rest = (variates[part] for part in self._parts)
            z = z.reshape(length, K + M, size)
            seen = self._seen(z, copies, mean, second)
            np.matmul(root32[:K].reshape(gates, 1, -1, K + M), seen, out=by_gate)
            if self._private:
                y += (deviation * norms[:, None]).astype(np.float32) * private.reshape(y.shape)
            if n in noisy:
                echo[:] = y
                descend(step, settings, echo, labels[n], rest, unused)
            descend(step, quiet, y, labels[n], rest, descent)
            kernel(batches.add_moments)(y, seen, with_z)
            if self._private:
                with_private += np.einsum("psin,psin->i", y, private.reshape(y.shape))
            if model.batch < math.inf:
                kernel(batches.add_products)(y, products)
            if n in noisy:
                kernel(batches.add_products)(np.subtract(echo, y, out=echo), of_noise)
        products = (products + of_noise * len(slices) / max(len(noisy), 1)).reshape(passes, passes, K, K)
        G = with_z.reshape(gates, K + M, -1).swapaxes(1, 2).reshape(K, -1) @ root.T
        G += (deviation * with_private / np.where(norms > 0, norms, np.inf))[:, None] * C[:K]
        return G, products, descent.sum(axis=-1)

    def rate(self, x: Array, t: float) -> Array:
        if not np.abs(x).max() < self.limit:
            raise OutOfRange
        model, K, (C, vector), settings = self.model, self.model.rows[0], self.unpack(x), self.model.settings(t)
        mean, second = moments.inputs(zip(model.masks, settings[KEEP:].tolist(), strict=True))
        scrambles, slices, _, size = self._variates.shape
        groups = list(
            zip(*(each if slices > 1 else each.swapaxes(0, 1) for each in (self._variates, self._labels)), strict=True)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            sums = machine.in_threads(lambda group: self._sums(group, C, vector, settings, mean, second), groups)
            G, products, descent = (sum(parts) / (scrambles * slices * size) for parts in zip(*sums, strict=True))
            gate = np.arange(K) // model.K
            S = np.where(np.eye(K), second["row"], np.where(gate[:, None] == gate, second["gate"], second["all"]))
            D = (S - second["none"]) * np.trace(products) + second["none"] * products.sum(axis=(0, 1))
            dQ = terms.Q_rate(D, G[:, :K], G[:, :K].T, C[:K, :K], model.batch, settings[DECAY], settings[LR])
            dR = terms.R_rate(G[:, K:], C[:K, K:], settings[DECAY], settings[LR])
            small = terms.w_rate(vector, descent, settings[DECAY_W], settings[LR_W])
        if not np.isfinite(rate := np.concatenate([np.hstack([dQ, dR])[self.upper], small])).all():
            raise OutOfRange
        return rate


class _Outputs:
    """Evaluates a student and its teacher on given fields, with every mask at its mean."""

    def __init__(self, model: Recurrent) -> None:
        self._model = model.replace(fraternal=0)
        self._network, self._step = steps.prepare(self._model, np.float32, evaluation=True)

    def load(self, vector: Array, teacher: Array, t: float) -> "_Outputs":
        self._step.example.weights[:], self._step.example.teacher[:] = vector[:, None], teacher[:, None]
        self._settings = self._model.settings(t)
        return self

    def __call__(self, y: Array, d: Array | None = None) -> Array:
        """Take padded fields of shape (step, row, example). Return both outputs, before the readout's scale.

        Without the teacher's fields, only the first counts.
        """
        both = np.empty((2, len(y), y.shape[-1]))
        step = batches.without_teacher(self._step) if d is None else self._step
        kernel(batches.evaluate, self._network)(step, self._settings, y[None], y if d is None else d, both)
        return both


def _labels(model: Recurrent, C: Array, teacher: Array, z: Array) -> Array:
    """Return the teacher's outputs for variates whose last axes are (step, row, point)."""
    K, evaluate = model.rows[0], _Outputs(model).load(np.zeros(1), teacher, 0)
    root, labels = _root(C, K)[K:, K:].astype(np.float32), padded(*z.shape[:-2], z.shape[-1], dtype=np.float32)
    y = padded(model.length, K, z.shape[-1], dtype=np.float32)
    for at in np.ndindex(z.shape[:-3]):
        labels[at] = evaluate(y, root @ z[at][:, K:])[1]
    return labels


def _input_mean(model: Recurrent, t: float) -> float:
    return float(math.prod(mask.mean(t) for mask in model.masks if mask.on_inputs))


def output_moments(
    model: Recurrent,
    gram: Array,
    vector: Array,
    teacher: Array,
    t: Array,
    points: int | None = None,
    scrambles: range = range(sobol.SCRAMBLES),
) -> Array:
    """Return E[student²], E[student·teacher] and E[teacher²] for a list of states, before the readout's scale."""
    (K, M), evaluate, result = model.rows, _Outputs(model), np.zeros((len(gram), 3))
    points = points or sobol.check_points(max(_ERROR_STEPS // model.length, sobol.MEASURING_POINTS))
    z = sobol.variates(points, ((model.length * (K + M), True),))[scrambles.start : scrambles.stop]
    parts = z.reshape(-1, model.length, K + M, z.shape[-1])
    y = padded(model.length, K, z.shape[-1], dtype=np.float32)
    for n, C in enumerate(gram):
        if n == 0 or (teacher[n] != teacher[n - 1]).any() or (C[K:, K:] != gram[n - 1, K:, K:]).any():
            labels = _labels(model, C, teacher[n], parts).reshape(len(parts), -1).astype(float)
        root = (_input_mean(model, t[n]) * _root(C, K)[:K]).astype(np.float32)
        evaluate.load(vector[n], teacher[n], t[n])
        for part, label in zip(parts, labels, strict=True):
            own = evaluate(np.matmul(root, part, out=y))[0].ravel()
            result[n] += own @ own, own @ label, label @ label
    return np.asarray(result.T / labels.size)


def outputs(
    model: Recurrent, fields: Array, gram: Array, vector: Array, teacher: Array, t: float
) -> tuple[Array, Array]:
    """Return the student's outputs, before the readout's scale, and the teacher's. Fields are (example, step, row)."""
    K, count = model.rows[0], len(fields)
    y, d = (padded(model.length, rows, count, dtype=np.float32) for rows in model.rows)
    y[..., :count], d[..., :count] = np.split(fields.transpose(1, 2, 0), [K], axis=1)
    y *= _input_mean(model, t)
    own, target = _Outputs(model).load(vector, teacher, t)(y, d)[..., :count]
    return own.T, target.T
