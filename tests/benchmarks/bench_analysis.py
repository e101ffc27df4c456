"""The optimisers, on Mori and Mignacco's problem, and the search for fixed points."""

import numpy as np
from timing import best, within

import orderparams as op


def rows():
    model = op.TwoLayer(K=2, M=1, lr=1, lr_w=0, noise_std=0.3, dropout=op.Dropout(keep=0.5, eval_scale="optimal"))
    start = model.initial_state(1000, 0, scale=0.1)
    yield within("`optimal_keep`, K=2, M=1", best(lambda: op.optimal_keep(model, start, 5)), 1)
    yield within("`optimal_schedule`, K=2, M=1, 10 steps", best(lambda: op.optimal_schedule(model, start, 5)), 5)
    yield within("The same with 20 steps", best(lambda: op.optimal_schedule(model, start, 5, knots=20)), 5)

    noisy = op.TwoLayer(K=4, M=4, lr=0.5, lr_w=0, noise_std=0.1)
    guess = op.State(np.eye(4), np.eye(4), np.eye(4), np.ones(4), np.ones(4))
    yield within("`fixed_point`, K=M=4", best(lambda: op.fixed_point(noisy, guess)), 1)
    yield within("`critical_lr`, K=M=4", best(lambda: op.critical_lr(noisy.replace(noise_std=0), guess)), 1)
