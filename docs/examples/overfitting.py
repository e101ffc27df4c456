"""Dropout on a fixed training set: does it cure overfitting, at which keep, and for how many examples?"""

import matplotlib.pyplot as plt
import numpy as np

import orderparams as op
import simulate

N, KEEPS, SIZES = 50, [1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], [12, 25, 50, 100, 200, 400, 800, 1600, 6400]


def main(t=2000, replicas=12):
    def train(keep, P):
        model = op.TwoLayer(K=16, M=2, lr=0.2, noise_std=0.5, dropout=op.Dropout(keep=keep))
        start = model.initial_state(N, rng=0, w=0, w_std=0.25)
        # The same seed gives every keep the same training sets.
        return simulate.run(model, start, np.geomspace(1, t, 21), N, replicas, rng=1, dataset=P)

    runs = {(keep, P): train(keep, P) for keep in KEEPS for P in SIZES}
    final = np.array([[runs[keep, P].eg[:, -1] for keep in KEEPS] for P in SIZES])
    mean, sem = final.mean(axis=2), final.std(axis=2, ddof=1) / np.sqrt(replicas)

    figure, (curves, by_keep, by_size) = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    op.plot(runs[1, 200], runs[0.5, 200], show="eg", axes=[curves], labels=["no dropout", "keep = 0.5"])
    curves.set(xscale="log", title="P = 200", ylabel="error")
    for P, colour in zip([50, 200, 800, 6400], op.PALETTE, strict=False):
        row = SIZES.index(P)
        by_keep.errorbar(KEEPS, mean[row], sem[row], color=colour, marker="o", markersize=3, label=f"P = {P}")
    by_keep.set(xlabel="keep", ylabel=r"final $\varepsilon$", yscale="log")
    by_keep.legend(frameon=False, fontsize="small", ncols=4, loc="lower left", bbox_to_anchor=(-0.15, 1))
    gain = final[:, 0] - final[:, KEEPS.index(0.5)]
    by_size.errorbar(SIZES, gain.mean(axis=1), gain.std(axis=1, ddof=1) / np.sqrt(replicas), marker="o")
    by_size.axhline(0, color="grey", linewidth=0.5)
    by_size.set(xlabel="examples P", ylabel=r"fall in $\varepsilon$ with keep = 0.5", xscale="log")
    figure.savefig("overfitting.png", dpi=100)

    for P, errors, gains in zip(SIZES, mean, gain, strict=True):
        near = [keep for keep, error in zip(KEEPS, errors, strict=True) if error < 1.2 * errors.min()]
        print(
            f"P={P}: no dropout {errors[0]:.3f} (training {runs[1, P].train_error[:, -1].mean():.3f}), "
            f"best {errors.min():.3f}, within 20% of it for keep {min(near)} to {max(near)}, "
            f"gain at 0.5 {gains.mean():.3f} ± {gains.std(ddof=1) / np.sqrt(replicas):.3f}"
        )


if __name__ == "__main__":
    main()
