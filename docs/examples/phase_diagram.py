"""The error that a soft committee machine reaches, by learning rate and keep probability.

Run it as ``python phase_diagram.py [POINTS]``, with 50 points a side by default. It writes phase_diagram.png.
"""

import sys

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import orderparams as op

END = 500


def final_error(rng, lr, keep):
    model = op.TwoLayer(K=4, M=2, lr=lr, lr_w=0, noise_std=0.1, dropout=op.Dropout(keep=keep))
    start = model.initial_state(N=1000, rng=0)  # one start for all points, so that only lr and keep differ
    return op.solve(model, start, t=[END]).eg[-1]


def grid(points=50):
    return {"lr": np.linspace(0.05, 3, points), "keep": np.linspace(0.1, 1, points)}


def draw(diagram):
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    colours = axes.pcolormesh(diagram.lr, diagram.keep, diagram.value.T, norm=LogNorm(), cmap="viridis")
    figure.colorbar(colours, label=f"generalization error at t = {END}")
    axes.plot(
        diagram.lr, diagram.value.idxmin("keep"), "o", ms=4, mfc="white", mec="black", label="best keep at each rate"
    )
    axes.set(xlabel="learning rate", ylabel="keep probability", title="K = 4, M = 2, label noise 0.1")
    figure.legend(loc="outside lower center", frameon=False)
    return figure


if __name__ == "__main__":
    diagram = op.sweep(final_error, grid(*map(int, sys.argv[1:])))
    draw(diagram).savefig("phase_diagram.png", dpi=130)
