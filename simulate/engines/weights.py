"""SGD on real N-dimensional weights, one replica at a time, with the lanes along the N inputs.

Single precision is twice as fast, but would round away the last small updates of a converging student. So a row is
scale·`rows` + `recent`: updates collect in `recent`, in single precision, and every so often join `rows`, in double.
Fields come from `rounded`, a copy of `rows`. The network step has the same fields in every lane; lane 0 counts.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orderparams.kernels import masks, steps
from orderparams.kernels.compiler import kernel, stage
from orderparams.kernels.lanes import allocate, blocks, lanes
from orderparams.kernels.maths import first_lane, like, total, where
from orderparams.kernels.vector import WIDTH
from orderparams.model.checks import Array
from orderparams.model.network import NOISE, Network
from orderparams.model.state import State, gram, root
from orderparams.theory.error import error_on

from . import streams
from .engine import Engine, Experiment, Snapshot, dot, first_layer_rates, gather_descent, move_small_weights, step_cost

INPUTS = ("gaussian", "rademacher", "uniform")
_GAUSSIAN, _RADEMACHER = 0, 1
# The columns of `Net.input_masks` that follow those of a draw: into how many runs of steps, and of rows, a mask splits.
_STEP_RUNS, _ROW_RUNS = masks.SETTING + 1, masks.SETTING + 2
_SCALE, _AGE = 0, 1
# The updates that `recent` collects, and the blocks that a sum runs over before it goes on in double precision.
_MOST_RECENT, _MOST_BLOCKS = 64, 64
_TILE = 32


class Net(NamedTuple):
    N: int
    batch: int
    spherical: bool
    distribution: int
    input_masks: Array
    stream: Array
    rows: Array  # (row, block), the student's first
    rounded: Array
    recent: Array
    clock: Array  # the scale, and the number of updates in `recent`
    pending: Array  # a batch's change of the student's rows
    norms: Array
    weights: Array
    descent: Array
    inside: Array  # 1 in the lanes of the last block that lie within N
    inputs: Array  # (example, step, block): the data set, or else room for one example
    noise: Array  # (example, step)
    fresh: bool
    seen: Array  # (pass, group of rows, step, block): the inputs behind their masks
    mask: Array
    tile: Array  # room for a few blocks of every row


@stage
def _draw_example(net: Net, n: int) -> None:
    for s in range(net.inputs.shape[1]):
        x = net.inputs[n, s]
        streams.fill(net.stream, x, net.distribution == _GAUSSIAN)
        if net.distribution == _RADEMACHER:
            for k in range(len(x)):
                x[k] = where(x[k] < 0.5, like(x[k], -1.0), 1.0)
        elif net.distribution != _GAUSSIAN:
            for k in range(len(x)):
                x[k] = (x[k] - (0.5 - 2.0**-25)) * math.sqrt(12)
        net.noise[n, s] = streams.normal_pair(streams.bits_where(net.stream, net.inside[0] > -1.0))[0]
        x[len(x) - 1] *= net.inside[0]


@stage
def _draw_data_set(_bound: Any, net: Net) -> None:
    for n in range(len(net.inputs)):
        _draw_example(lanes(net), n)


@stage
def _next_example(net: Net) -> Any:
    if net.fresh:
        _draw_example(net, 0)
        return 0
    bits = first_lane(streams.bits_where(net.stream, net.inside[0] > -1.0))
    return np.int64(bits % np.uint64(len(net.inputs)))


@stage
def _mask_inputs(net: Net, x: Any, settings: Array) -> None:
    passes, groups, length, size = net.seen.shape
    for n in range(len(net.input_masks)):
        draw = net.input_masks[n]
        steps_each, groups_each = length // draw[_STEP_RUNS], groups // draw[_ROW_RUNS]
        for run in range(passes):
            for first_step in range(0, length, steps_each):
                for first_group in range(0, groups, groups_each):
                    streams.draw_mask(net.stream, draw, settings, net.mask)
                    for s in range(first_step, first_step + steps_each):
                        for group in range(first_group, first_group + groups_each):
                            out = net.seen[run, group, s]
                            source = out if n else x[s]
                            for k in range(size):
                                out[k] = source[k] * net.mask[k]


@stage
def _entry(net: Net, i: int, k: int, scale: float, student: bool) -> Any:
    return scale * net.rounded[i, k] + net.recent[i, k] if student else net.rounded[i, k]


@stage
def _two_fields(net: Net, i: int, x: Any, y: Any, student: bool) -> Any:
    """Return a row's products with x and y, which share its loads. Sums side by side hide each addition's latency."""
    scale, whole, first, second = net.clock[_SCALE], len(x) - len(x) % 4, 0.0, 0.0
    for start in range(0, len(x), _MOST_BLOCKS):
        a = b = c = d = like(x[0], 0.0)
        for k in range(start, min(start + _MOST_BLOCKS, whole), 4):
            r0, r1 = _entry(net, i, k, scale, student), _entry(net, i, k + 1, scale, student)
            r2, r3 = _entry(net, i, k + 2, scale, student), _entry(net, i, k + 3, scale, student)
            a, b = a + (r0 * x[k] + r1 * x[k + 1]), b + (r2 * x[k + 2] + r3 * x[k + 3])
            c, d = c + (r0 * y[k] + r1 * y[k + 1]), d + (r2 * y[k + 2] + r3 * y[k + 3])
        for k in range(whole, min(start + _MOST_BLOCKS, len(x))):
            a, c = a + _entry(net, i, k, scale, student) * x[k], c + _entry(net, i, k, scale, student) * y[k]
        first, second = first + total(a + b), second + total(c + d)
    return first, second


@stage
def _row_fields(net: Net, i: int, x: Any, out: Any, column: int, student: bool) -> None:
    for s in range(1, len(x), 2):
        out[s - 1, column], out[s, column] = _two_fields(net, i, x[s - 1], x[s], student)
    if len(x) % 2:  # the compiler drops the unused half
        out[len(x) - 1, column] = _two_fields(net, i, x[len(x) - 1], x[len(x) - 1], student)[0]


@stage
def _group(net: Net, row: int) -> int:
    return int(row * net.seen.shape[1] // len(net.norms))


@stage
def _fields(net: Net, example: Any, x: Any) -> None:
    (passes, _, K), masked = example.fields.shape, len(net.input_masks) > 0
    for n in range(example.teacher_fields.shape[1]):
        _row_fields(net, K + n, x, example.teacher_fields, n, False)
    for i in range(K):
        for run in range(passes):
            _row_fields(net, i, net.seen[run, _group(net, i)] if masked else x, example.fields[run], i, True)


@stage
def _add(row: Any, factor: float, a: float, x: Any) -> None:
    """row = factor·row + a·x."""
    old, new = like(x[0], factor), like(x[0], a)
    for k in range(len(row)):
        row[k] = old * row[k] + new * x[k]


@stage
def _move(net: Net, example: Any, x: Any, rows: Any, rate: float, shrink: float) -> None:
    """rows = shrink·rows + rate·Σ Δ ξ. It starts from the row that `_fields` read last, which is still in the cache."""
    (passes, length, K), masked = example.delta.shape, len(net.input_masks) > 0
    for i in range(K - 1, -1, -1):
        factor = shrink
        for run in range(passes):
            for s in range(length):
                a = rate * first_lane(example.delta[run, s, i])
                if a != 0 or factor != 1:
                    _add(rows[i], factor, a, net.seen[run, _group(net, i), s] if masked else x[s])
                factor = 1.0


@stage
def _exact(net: Net, i: int, k: int) -> Any:
    return net.clock[_SCALE] * net.rows[i, k] + net.recent[i, k] if i < len(net.recent) else net.rows[i, k]


@stage
def _norm(net: Net, i: int) -> float:
    found = like(net.rows[i, 0], 0.0)
    for k in range(net.rows.shape[1]):
        found += _exact(net, i, k) * _exact(net, i, k)
    return math.sqrt(total(found))


@stage
def _settle(net: Net) -> None:
    """Add the recent updates to the rows, and on the sphere restore their norms."""
    for i in range(len(net.recent)):
        scale = net.norms[i] / _norm(net, i) if net.spherical else 1.0
        for k in range(net.rows.shape[1]):
            row = scale * _exact(net, i, k)
            net.rows[i, k], net.rounded[i, k], net.recent[i, k] = row, row, 0.0
    net.clock[_SCALE], net.clock[_AGE] = 1.0, 0.0


@stage
def _update(network: Any, step: steps.Step, net: Net, settings: Array) -> None:
    example, single = lanes(step.example), net.batch == 1
    rate, shrink = first_layer_rates(settings, net.N, net.batch)
    for n in range(net.batch):
        chosen = _next_example(net)
        x = net.inputs[chosen]
        for s in range(len(x)):
            example.noise[s] = settings[NOISE] * net.noise[chosen, s]
        _mask_inputs(net, x, settings)
        streams.draw_masks(net.stream, step.layout, settings, example.masks, n == 0)
        _fields(net, example, x)
        network.step(network, step.options, step.layout, example)
        _move(net, example, x, net.recent if single else net.pending, rate, shrink if single else 1.0 if n else 0.0)
        gather_descent(example, net.descent, n == 0)
    for i in range(len(net.pending)):
        _add(net.recent[i], shrink, 1.0, net.pending[i])
    for n in range(len(net.descent)):
        net.descent[n] = first_lane(net.descent[n])
    move_small_weights(net.weights, net.descent, example, settings, net.N, net.batch)
    net.clock[_SCALE], net.clock[_AGE] = shrink * net.clock[_SCALE], net.clock[_AGE] + 1
    if net.spherical or net.clock[_AGE] == _MOST_RECENT:
        _settle(net)


@stage
def _measure(net: Net, C: Array) -> None:
    """Add the overlaps to C, a tile at a time, so that each row comes from memory once."""
    tile, size = net.tile, net.rows.shape[1]
    for start in range(0, size, tile.shape[1]):
        count = min(tile.shape[1], size - start)
        for a in range(len(tile)):
            for k in range(count):
                tile[a, k] = _exact(net, a, start + k)
            for i in range(min(a + 1, len(C))):
                C[i, a] += total(dot(tile[i], tile[a], 0, count))
    for i in range(len(C)):
        for a in range(i):
            C[i, a] = C[a, i]


@stage
def _advance(network: Any, step: steps.Step, net: Net, settings: Array, marks: Array, C: Array, vector: Array) -> None:
    net, done = lanes(net), 0
    for mark in range(len(marks)):
        while done < marks[mark]:
            _update(network, step, net, settings[min(done, len(settings) - 1)])
            done += 1
        _measure(net, C[mark])
        for n in range(len(net.weights)):
            vector[mark, n] = first_lane(net.weights[n])


def input_masks(model: Network) -> tuple[list[list[int]], int]:
    """Return `Net.input_masks`, and the number of groups of rows that see different inputs."""
    table = []
    for mask in model.masks:
        if mask.on_inputs:
            length, gates, rows, _ = mask.shape(model.steps, model.gates, model.K, 1)
            table.append([*masks.describe(model, mask, 0, [1]), length, gates * rows])
    return table, max((draw[_ROW_RUNS] for draw in table), default=0)


def _embed(state: State, N: int, rng: np.random.Generator, rows: Array) -> None:
    """Give `rows` the state's overlaps, in a uniformly random orientation, so that they spread over all N inputs."""
    basis, triangle = np.linalg.qr(rng.standard_normal((N, len(rows))))
    for row, coordinates in zip(rows, root(state.gram) * np.sign(triangle.diagonal()), strict=True):
        row.reshape(-1)[:N] = basis @ coordinates


class WeightsEngine(Engine):
    width = 1

    def __init__(self, experiment: Experiment, replicas: range, states: Sequence[State]) -> None:
        (replica,), (state,), model, single = replicas, states, experiment.model, np.float32
        N, (K, M), (table, groups) = experiment.N, model.rows, input_masks(model)
        self._experiment, self._start, size = experiment, state, blocks(N)
        self._network, self._step = steps.prepare(model, single)
        source, example = streams.sequence(experiment.seed, replica, state.t), self._step.example
        vector, teacher = (each[:, None] for each in model.vectors(state))
        example.weights[:], example.teacher[:] = vector, teacher
        self._net = Net(
            N=N,
            batch=int(model.batch),
            spherical=model.spherical,
            distribution=INPUTS.index(experiment.inputs),
            input_masks=np.array(table, dtype=np.int64).reshape(-1, _ROW_RUNS + 1),
            stream=allocate(4, dtype=np.uint64, fill=streams.words(source, WIDTH)),
            rows=allocate(K + M, size),
            rounded=allocate(K + M, size, dtype=single),
            recent=allocate(K, size, dtype=single),
            clock=np.array([1.0, 0.0]),
            pending=allocate(K if model.batch > 1 else 0, size, dtype=single),
            norms=np.sqrt(np.abs(state.Q.diagonal())),
            weights=allocate(len(vector), fill=vector),
            descent=allocate(len(vector), dtype=single),
            inside=allocate(1, dtype=single, fill=np.arange((size - 1) * WIDTH, size * WIDTH) < N),
            inputs=allocate(experiment.dataset or 1, model.steps, size, dtype=single),
            noise=allocate(experiment.dataset or 1, model.steps, dtype=single),
            fresh=experiment.dataset is None,
            seen=allocate(model.passes, groups, model.steps, size, dtype=single),
            mask=allocate(size if table else 0, dtype=single),
            tile=allocate(K + M, min(size, _TILE)),
        )
        _embed(state, N, np.random.default_rng(source.spawn(1)[0]), self._net.rows)
        self._net.rounded[:] = self._net.rows
        if experiment.dataset:
            kernel(_draw_data_set)(self._net)

    @staticmethod
    def cost(experiment: Experiment) -> float:
        model, (K, M) = experiment.model, experiment.model.rows
        per_input = 0.2 + 0.025 * (M + model.passes * (2 * K + 5 * input_masks(model)[1]))
        return model.batch * (step_cost(model) + model.steps * experiment.N * per_input)

    @staticmethod
    def measuring_cost(experiment: Experiment) -> float:
        L, examples = sum(experiment.model.rows), (experiment.dataset or 0) * experiment.model.steps
        return 100.0 * L**2 + 0.1 * experiment.N * L * (L + examples) + 1e6 * bool(examples)

    @staticmethod
    def memory(experiment: Experiment) -> float:
        model = experiment.model
        examples = (experiment.dataset or 1) * 3 + model.passes * input_masks(model)[1]
        return experiment.N * (40.0 * sum(model.rows) + 4 * model.steps * examples)

    def advance(self, settings: Array, marks: Array, times: Array) -> Snapshot:
        net, K = self._net, len(self._net.norms)
        C, vector = np.zeros((len(marks), K, len(net.rows))), np.empty((len(marks), len(net.weights)))
        run = kernel(_advance, self._network)
        if net.fresh:
            run(self._step, net, settings, marks, C, vector)
            return Snapshot(C[None, :, :, :K], C[None, :, :, K:], vector[None])
        train_error = np.empty(len(marks))
        for n, done in enumerate([0, *marks[:-1]]):
            run(self._step, net, settings[min(done, len(settings) - 1) :], marks[n : n + 1] - done, C[n:], vector[n:])
            train_error[n] = self._train_error(gram(C[n, :, :K], C[n, :, K:], self._start.T), vector[n], times[n])
        return Snapshot(C[None, :, :, :K], C[None, :, :, K:], vector[None], train_error[None])

    def _train_error(self, C: Array, vector: Array, t: float) -> float:
        net, model = self._net, self._experiment.model
        if not (np.abs(C).max() < 1e30 and np.abs(vector).max() < 1e15):
            return math.nan
        rows = net.rounded.reshape(len(net.rows), -1).copy()
        rows[: len(net.recent)] = net.clock[_SCALE] * rows[: len(net.recent)] + net.recent.reshape(len(net.recent), -1)
        fields = (net.inputs.reshape(-1, rows.shape[1]) @ rows.T).reshape(len(net.inputs), model.steps, -1)
        noise = model.settings(t)[NOISE] * net.noise[..., 0]
        return error_on(model, fields, noise, C, vector, model.vectors(self._start)[1], t)
