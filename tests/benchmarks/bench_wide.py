"""Sizes and options away from the tuned ones. The targets here are limits on growth, to catch a cliff."""

import functools

import numpy as np
from bench_core import baseline_sample, problem, sample
from timing import Row, best, duration

import orderparams as op
import simulate


def growth(work, cost, values, limit):
    """A row for a cost per unit of work, which must not exceed `limit` times that at the first value."""
    costs = [cost(value) for value in values]
    measured = ", ".join(f"{value}: {duration(each)}" for value, each in zip(values, costs, strict=True))
    return Row(work, measured, f"within {limit}× of the first", max(costs) <= limit * costs[0])


def per_drift_term(size):
    K, M = size
    return best(functools.partial(op.drift, *problem(K, M)), 0.2) / (K * (K + 1) * (K + M) * (K + M + 1) / 4)


def per_output(call, count):
    times = np.linspace(0, 100, count)
    return best(lambda: call(*problem(), times), 0.3) / count


def short_run(engine, replicas):
    model, state = problem()
    return best(lambda: simulate.run(model, state, [0.1], 100, replicas, 0, engine, workers=1).eg, 0.3) / replicas


def further_sample(engine, replicas, K, M, N):
    """The cost of one more sample, from two runs of different length: setting up and measuring cancel."""
    model, state = problem(K, M)
    updates = max(200, 10**8 // ((K + M + 10) * (N + 200 if engine == "weights" else 30 * K + 100)))
    short, long = (
        best(functools.partial(simulate.run, model, state, [n / N], N, replicas, 0, engine, workers=1), 0.3)
        for n in (updates, 4 * updates)
    )
    return (long - short) / (3 * updates * replicas)


RULES = [
    "Dropout",
    "InputDropout",
    "DropConnect",
    "NonRecurrentDropout",
    "VariationalDropout",
    "LockedDropout",
    "RNNDrop",
    "RecurrentDropout",
    "Zoneout",
    "WeightDrop",
]


def under_rule(call, name):
    rule = None if name == "none" else getattr(op, name)(keep=0.8)
    model = op.Recurrent(K=3, M=2, cell="gru", length=5, lr=1, dropout=rule)
    return best(functools.partial(call, model, model.initial_state(500, 0)), 0.3)


OPTIONS = {
    "plain": {},
    "fixed count": {"dropout": op.Dropout(keep=0.5, sampling="fixed")},
    "Gaussian masks": {"dropout": op.Dropout(keep=0.5, sampling="gaussian")},
    "curriculum": {"dropout": op.Dropout(keep=op.Schedule.curriculum(0.5, 0.1))},
    "sphere": {"constraint": "sphere"},
    "decay to zero": {"weight_decay": 20},
    "exact convergence": {"activation": "linear"},
}


def rows():
    yield growth("`op.drift`, per term, by (K, M)", per_drift_term, [(15, 9), (33, 31), (63, 1), (3, 64), (64, 64)], 8)
    yield growth(
        "`op.solve` to t=200, by option",
        lambda name: best(functools.partial(op.solve, *problem(**OPTIONS[name]), 200), 0.2),
        list(OPTIONS),
        10,
    )
    yield growth("`op.solve`, per output, by outputs", functools.partial(per_output, op.solve), [10, 1000, 100_000], 1)
    for work, call in {
        "`op.drift` with 4,096 points": functools.partial(op.drift, points=4096),
        "5,000 updates of the weights engine": functools.partial(simulate.run, t=[10], N=500, rng=0, engine="weights"),
    }.items():
        yield growth(f"GRU, {work}, by rule", functools.partial(under_rule, call), ["none", *RULES], 10)
    for engine, replicas in (("overlaps", 16), ("weights", 1)):

        def run(model, state, times, engine=engine, replicas=replicas):
            return simulate.run(model, state, times, 1000, replicas, 0, engine, workers=1).eg

        yield growth(
            f"{engine} engine, {replicas} at once, per output, by outputs",
            functools.partial(per_output, run),
            [10, 1000, 100_000],
            1,
        )
        yield growth(
            f"{engine} engine, ten updates, per replica, by replicas",
            functools.partial(short_run, engine),
            [1, 100, 10_000],
            1,
        )
        yield growth(
            f"{engine} engine, per sample, by option",
            lambda name, e=engine, r=replicas: sample(e, r, **OPTIONS[name]),
            list(OPTIONS),
            2.5,
        )
    yield growth(
        "overlaps engine, per update of all replicas, by replicas",
        lambda n: sample("overlaps", n) * n,
        [1, 4, 5, 16, 17, 21],
        3.5,
    )
    yield growth(
        "overlaps engine, per sample, by N", lambda N: sample("overlaps", 16, N=N, t=2e5 / N), [1000, 10, 10**6], 2
    )
    yield growth(
        "weights engine, per sample and input, by N",
        lambda N: further_sample("weights", 1, 4, 2, N) / N,
        [10**4, 10**5, 10**6],
        4,
    )
    for engine, replicas in (("overlaps", 16), ("weights", 1)):
        sizes = [(1, 1, 10), (1, 1, 1000), (7, 3, 100), (15, 9, 1000), (63, 64, 1000), (63, 64, 10**4)]
        ratios = [baseline_sample(*size) / further_sample(engine, replicas, *size) for size in sizes]
        measured = ", ".join(f"{size}: {ratio:.3g}×" for size, ratio in zip(sizes, ratios, strict=True))
        yield Row(
            f"{engine} engine, {replicas} at once, against the baseline, by (K, M, N)", measured, "1×", min(ratios) >= 1
        )
