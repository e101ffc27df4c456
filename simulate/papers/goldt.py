"""Goldt, Advani, Saxe, Krzakala and Zdeborová: the final error against the student's size, under label noise."""

import math
from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import orderparams as op
import simulate
from simulate.papers import Claim, write_table

M, LR, NOISE = 2, 0.05, 0.01
# How long the equations run from a random start, and how many starts there are.
LATE, SEEDS = 200_000, 16


def specialised(model: op.TwoLayer) -> list[op.State]:
    """The fixed point at which M students copy the teachers and the rest stay near zero."""
    R = np.eye(model.K, M)
    return [op.fixed_point(model, op.State(R @ R.T, R, np.eye(M), np.ones(model.K), np.ones(M))).state] * SEEDS


def shared(model: op.TwoLayer) -> list[op.State]:
    """The fixed point at which every student copies a teacher, and the copies share its readout weight."""
    R = np.eye(M)[np.arange(model.K) % M]
    return [op.fixed_point(model, op.State(R @ R.T, R, np.eye(M), R @ (1 / R.sum(axis=0)), np.ones(M))).state] * SEEDS


def trained(model: op.TwoLayer) -> list[op.State]:
    """Where the equations are, long after random starts."""
    return [op.solve(model, model.initial_state(1000, seed), [LATE]).state(-1) for seed in range(SEEDS)]


def errors(model: op.TwoLayer, states: list[op.State], N: int) -> tuple[float, float, float]:
    """The mean error of the states; and that of simulations that go on from them, with its standard error."""
    runs = simulate.run(model, states, states[0].t + np.linspace(1000, 3000, 101), N, rng=model.K)
    averages = runs.eg.mean(axis=1)
    theory = np.mean([op.generalization_error(model, state) for state in states])
    return float(theory), averages.mean(), averages.std(ddof=1) / math.sqrt(len(runs))


def listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


def main(folder: Path, largest: int = 6, N: int = 1000) -> list[Claim]:
    sizes = np.arange(M, largest + 1)
    published = 1e6 * NOISE**2 * LR / (2 * np.pi) * (sizes - M + M / math.sqrt(3))
    figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    ax.plot(sizes, published, color=op.PALETTE[-1], linewidth=3, alpha=0.25, label="published formula")

    slow = [op.TwoLayer(K=K, M=M, lr=LR / 100, lr_w=0, noise_std=NOISE) for K in sizes.tolist()]
    limit = 1e8 * np.array([op.generalization_error(model, specialised(model)[0]) for model in slow])
    claims = [
        Claim(
            f"10⁶·ε at K = {M} to {largest} tends to the formula as lr → 0, to 0.2%: 100ε at a hundredth of the rate",
            listed(published),
            listed(limit),
            "none: this is a limit",
            "holds" if np.allclose(limit, published, rtol=0.002) else "does not hold",
        )
    ]
    cases = [
        ("frozen readout, surplus units at zero", 0, specialised, "follows the formula, to 5%"),
        ("frozen readout, random starts", 0, trained, "follows the formula, to 5%"),
        ("both layers trained, students share the teachers", None, shared, "does not grow with K"),
        ("both layers trained, random starts", None, trained, "does not grow with K"),
    ]
    for colour, (name, lr_w, states, text) in zip(op.PALETTE, cases, strict=False):
        models = [op.TwoLayer(K=K, M=M, lr=LR, lr_w=lr_w, noise_std=NOISE) for K in sizes.tolist()]
        theory, mean, sem = 1e6 * np.transpose([errors(model, states(model), N) for model in models])
        ax.plot(sizes, theory, color=colour, label=name)
        ax.errorbar(sizes, mean, sem, fmt="o", color=colour, markerfacecolor="none")
        if lr_w == 0:
            agree = (np.abs(theory / published - 1) < 0.05) & (np.abs(mean - published) < 0.05 * published + 3 * sem)
        else:
            agree = ((theory < 1.05 * theory[0]) & (mean < 1.05 * mean[0] + 3 * np.hypot(sem, sem[0])))[1:]
        claims.append(
            Claim(
                f"10⁶·ε at K = {M} to {largest} {text}: {name}",
                listed(published) if lr_w == 0 else "constant, or falling",
                listed(theory),
                ", ".join(f"{value:.3f} ± {error:.3f}" for value, error in zip(mean, sem, strict=True)),
                "holds" if agree.all() else "partly holds" if agree.any() else "does not hold",
            )
        )
    ax.set(xlabel="$K$", ylabel=r"final error, $10^6 \varepsilon$", xticks=sizes, ylim=(0, 1.4 * published[-1]))
    ax.legend(frameon=False, title="lines: theory; circles: simulation", alignment="left")
    figure.savefig(folder / "goldt.png", dpi=110)
    plt.close(figure)
    return claims


if __name__ == "__main__":
    print(write_table(main(Path()), Path()))
