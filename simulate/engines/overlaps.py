"""The exact Markov chain of the overlaps, with one replica in each lane.

The teacher's rows span the first M coordinates. A student's rows have the coordinates `along` them, and the rest of
the rows enters only through its Gram matrix, `across`. So Q = along·alongᵀ + across, and nothing cancels as the
student converges. With across = P Pᵀ, an input needs M normals along the teacher, K normals z for P, and the squared
length of what remains, which is χ² with N − K − M degrees of freedom. For J += a ξ,

    along += a z_teacherᵀ        across += a (Pz)ᵀ + (Pz) aᵀ + a aᵀ (|z|² + χ²)

Several inputs in one update add a Wishart matrix in place of the χ² term. K and M count rows here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orderparams.kernels import steps
from orderparams.kernels.compiler import kernel, stage
from orderparams.kernels.example import Example
from orderparams.kernels.lanes import allocate, lanes
from orderparams.kernels.maths import double, inverse_root, like, where
from orderparams.kernels.vector import WIDTH
from orderparams.model.checks import Array
from orderparams.model.network import DECAY, LR, NOISE
from orderparams.model.state import State, root

from . import streams
from .engine import Engine, Experiment, Snapshot, gather_descent, move_small_weights, step_cost


class Chain(NamedTuple):
    N: int
    batch: int
    spherical: bool
    stream: Array
    teacher: Array  # lower triangular
    along: Array
    across: Array  # only the lower triangle of a symmetric matrix is ever used
    weights: Array
    norms: Array
    factor: Array
    normals: Array  # for each step the input's coordinates and the noise, and then one for the χ²
    uniform: Array
    z: Array  # (step, coordinate)
    rest: Array  # (step, row): Pz
    a: Array
    # Sums over the inputs of one update, when there are several.
    moves: Array  # a zᵀ
    squares: Array  # a aᵀ
    descent: Array
    bartlett: Array


@stage
def _cholesky(S: Any, P: Any) -> None:
    """Factor a matrix that may be singular: a pivot that is only rounding gives a column of zeros."""
    for j in range(len(S)):
        scale = like(S[j, j], 0.0)
        for i in range(j, len(S)):
            total = S[i, j]
            for k in range(j):
                total -= P[i, k] * P[j, k]
            if i == j:
                scale = where(total > 1e-14 * S[j, j] + 1e-140, inverse_root(total), 0.0)
            P[i, j] = total * scale


@stage
def _draw_fields(chain: Chain, example: Example, noise_std: float) -> None:
    K, M = chain.along.shape
    streams.fill(chain.stream, chain.normals, True)
    for s in range(len(chain.z)):
        z, first = chain.z[s], s * (M + K + 1)
        for n in range(M + K):
            z[n] = chain.normals[first + n]
        example.noise[s] = noise_std * chain.normals[first + M + K]
        for n in range(M):
            field = chain.teacher[n, 0] * z[0]
            for m in range(1, n + 1):
                field += chain.teacher[n, m] * z[m]
            example.teacher_fields[s, n] = field
        for i in range(K):
            field = chain.factor[i, 0] * z[M]
            for k in range(1, i + 1):
                field += chain.factor[i, k] * z[M + k]
            chain.rest[s, i] = field
            for m in range(M):
                field += chain.along[i, m] * z[m]
            for run in range(len(example.fields)):
                example.fields[run, s, i] = field


@stage
def _coefficient(example: Example, s: int, i: int, rate: float) -> Any:
    total = example.delta[0, s, i]
    for run in range(1, len(example.delta)):
        total += example.delta[run, s, i]
    return rate * double(total)


@stage
def _move_by_one(chain: Chain, example: Example, rate: float, shrink: float) -> None:
    (K, M), z, a, half = chain.along.shape, chain.z[0], chain.a, chain.rest[0]
    streams.fill(chain.stream, chain.uniform, False)
    length = streams.chi_square(chain.stream, chain.N - K - M, chain.normals[M + K + 1], chain.uniform[0])
    for k in range(K):
        length += z[M + k] * z[M + k]
    for i in range(K):
        a_i = a[i] = _coefficient(example, 0, i, rate)
        half_i = half[i] = shrink * half[i] + 0.5 * length * a_i
        for m in range(M):
            chain.along[i, m] = shrink * chain.along[i, m] + a_i * z[m]
        for k in range(i + 1):
            chain.across[i, k] = (shrink * shrink) * chain.across[i, k] + (a_i * half[k] + half_i * a[k])


@stage
def _add_to_sums(chain: Chain, example: Example, rate: float) -> None:
    for s in range(len(chain.z)):
        for i in range(len(chain.a)):
            a_i = chain.a[i] = _coefficient(example, s, i, rate)
            for n in range(chain.z.shape[1]):
                chain.moves[i, n] += a_i * chain.z[s, n]
            for k in range(i + 1):
                chain.squares[i, k] += a_i * chain.a[k]


@stage
def _wishart_factor(chain: Chain, degrees: int) -> None:
    """Replace `squares` by a triangular F such that F Fᵀ is Wishart with that scale, by Bartlett's decomposition."""
    F, K = chain.squares, len(chain.squares)
    _cholesky(F, chain.factor)
    for j in range(K):
        column = chain.bartlett[j:]
        streams.fill(chain.stream, column, True)
        streams.fill(chain.stream, chain.uniform, False)
        diagonal = streams.chi_square(chain.stream, degrees - j, column[0], chain.uniform[0])
        diagonal *= inverse_root(diagonal)
        for i in range(j, K):
            total = chain.factor[i, j] * diagonal
            for k in range(j + 1, i + 1 if j < degrees else 0):
                total += chain.factor[i, k] * column[k - j]
            F[i, j] = total


@stage
def _move_by_sums(chain: Chain, shrink: float) -> None:
    (K, M), moves, F = chain.along.shape, chain.moves, chain.squares
    for i in range(K):
        for m in range(M):
            chain.along[i, m] = shrink * chain.along[i, m] + moves[i, m]
        for k in range(i + 1):
            moves[i, M + k] += shrink * chain.factor[i, k]
    _wishart_factor(chain, chain.N - K - M)
    for i in range(K):
        for k in range(i + 1):
            total = like(F[i, k], 0.0)
            for j in range(K):
                total += moves[i, M + j] * moves[k, M + j]
            for j in range(k + 1):
                total += F[i, j] * F[k, j]
            chain.across[i, k] = total
    for i in range(K):
        for n in range(M + K):
            moves[i, n] = 0.0
        for k in range(i + 1):
            F[i, k] = 0.0


@stage
def _overlap(chain: Chain, i: int, k: int) -> Any:
    total = chain.across[i, k]
    for m in range(chain.along.shape[1]):
        total += chain.along[i, m] * chain.along[k, m]
    return total


@stage
def _back_to_sphere(chain: Chain) -> None:
    scale = chain.a
    for i in range(len(scale)):
        scale[i] = chain.norms[i] * inverse_root(_overlap(chain, i, i))
        for m in range(chain.along.shape[1]):
            chain.along[i, m] *= scale[i]
        for k in range(i + 1):
            chain.across[i, k] *= scale[i] * scale[k]


@stage
def _update(network: Any, step: steps.Step, chain: Chain, settings: Array) -> None:
    example, single = lanes(step.example), chain.batch * len(chain.z) == 1
    rate, shrink = settings[LR] / (chain.N * chain.batch), 1 - settings[DECAY] / chain.N
    _cholesky(chain.across, chain.factor)
    for n in range(chain.batch):
        _draw_fields(chain, example, settings[NOISE])
        streams.draw_masks(chain.stream, step.layout, settings, example.masks, n == 0)
        network.step(network, step.options, step.layout, example)
        if not single:
            _add_to_sums(chain, example, rate)
            gather_descent(example, chain.descent, n == 0)
    if single:
        _move_by_one(chain, example, rate, shrink)
    else:
        _move_by_sums(chain, shrink)
    descent = example.descent if single else chain.descent
    move_small_weights(chain.weights, descent, example, settings, chain.N, chain.batch)
    if chain.spherical:
        _back_to_sphere(chain)


@stage
def _measure(chain: Chain, Q: Any, R: Any, vector: Any) -> None:
    for i in range(len(Q)):
        for k in range(i + 1):
            Q[i, k] = Q[k, i] = _overlap(chain, i, k)
        for n in range(R.shape[1]):
            total = like(Q[i, i], 0.0)
            for m in range(n + 1):
                total += chain.along[i, m] * chain.teacher[n, m]
            R[i, n] = total
    for n in range(len(vector)):
        vector[n] = chain.weights[n]


@stage
def _advance(network: Any, step: steps.Step, chain: Chain, settings: Array, marks: Array, out: Any) -> None:
    chain, done = lanes(chain), 0
    for mark in range(len(marks)):
        while done < marks[mark]:
            _update(network, step, chain, settings[min(done, len(settings) - 1)])
            done += 1
        _measure(chain, lanes(out[0])[mark], lanes(out[1])[mark], lanes(out[2])[mark])


def _coordinates(state: State) -> tuple[Array, Array, Array]:
    """Return the teacher's triangle, `along` and `across`. Rotating, unlike solving with T, suits a singular teacher."""
    K, M = state.R.shape
    W = root(state.gram)
    # Sums, unlike a matrix product, treat equal rows alike to the last bit.
    rotated = (W[:, :, None] * np.linalg.qr(W[K:].T, mode="complete")[0]).sum(axis=1)
    return np.tril(rotated[K:, :M]), rotated[:K, :M], (rotated[:K, None, M:] * rotated[:K, M:]).sum(axis=-1)


class OverlapsEngine(Engine):
    width = WIDTH

    def __init__(self, experiment: Experiment, replicas: range, states: Sequence[State]) -> None:
        model, (K, M), single = experiment.model, experiment.model.rows, np.float32
        self._network, self._step = steps.prepare(model, single)
        self._used, example = len(states), self._step.example
        self._chain = chain = Chain(
            N=experiment.N,
            batch=int(model.batch),
            spherical=model.spherical,
            stream=allocate(4, dtype=np.uint64, fill=1),
            teacher=allocate(M, M),
            along=allocate(K, M),
            across=allocate(K, K),
            weights=allocate(len(example.weights)),
            norms=allocate(K),
            factor=allocate(K, K),
            normals=allocate(model.steps * (M + K + 1) + 1, dtype=single),
            uniform=allocate(1, dtype=single),
            z=allocate(model.steps, M + K),
            rest=allocate(model.steps, K),
            a=allocate(K),
            moves=allocate(K, M + K),
            squares=allocate(K, K),
            descent=allocate(len(example.weights), dtype=single),
            bartlett=allocate(K, dtype=single),
        )
        for lane, (replica, state) in enumerate(zip(replicas, states, strict=True)):
            chain.stream[:, lane : lane + 1] = streams.words(streams.sequence(experiment.seed, replica, state.t), 1)
            if lane == 0 or state is not states[lane - 1]:  # it fills all later lanes, which mostly want the same
                values = (*_coordinates(state), np.sqrt(np.abs(state.Q.diagonal())), *model.vectors(state))
                targets = (chain.teacher, chain.along, chain.across, chain.norms, chain.weights, example.teacher)
                for target, value in zip(targets, values, strict=True):
                    target[..., lane:] = value[..., None]
        example.weights[:] = chain.weights

    @staticmethod
    def cost(experiment: Experiment) -> float:
        model, (K, M) = experiment.model, experiment.model.rows
        several = model.batch * model.steps > 1
        return model.batch * (step_cost(model) + model.steps * (K + M) ** 2) + K**3 * (1.5 if several else 0.15)

    @staticmethod
    def measuring_cost(experiment: Experiment) -> float:
        return 100.0 * WIDTH * (sum(experiment.model.rows) ** 2 + experiment.model.size(experiment.model.K))

    @staticmethod
    def memory(experiment: Experiment) -> float:
        return 8.0 * WIDTH * 8 * sum(experiment.model.rows) ** 2

    def advance(self, settings: Array, marks: Array, times: Array) -> Snapshot:
        chain = self._chain
        out = tuple(np.empty((len(marks), *each.shape)) for each in (chain.across, chain.along, chain.weights))
        kernel(_advance, self._network)(self._step, chain, settings, marks, out)
        return Snapshot(*(np.moveaxis(each[..., : self._used], -1, 0) for each in out))
