"""Training a language model of width 128 on batches of 20, against PyTorch, on one thread."""

import itertools
from pydoc_data.topics import topics

import numpy as np
from timing import Row, best

import orderparams as op
import simulate

VOCABULARY, WIDTH, BATCH, LENGTH, WINDOWS, KEEP = 100, 128, 20, 35, 40, 0.75
COUNT = BATCH * LENGTH * WINDOWS + 1
# A token that repeats under the same mask is multiplied once, so uniformly random tokens are the slowest kind.
TEXTS = {
    "English": np.unique(list("".join(topics[name] for name in sorted(topics))[:COUNT]), return_inverse=True)[1],
    "random tokens": np.random.default_rng(0).integers(VOCABULARY, size=COUNT),
}

# The rule, and the speed that it should reach as a multiple of PyTorch's.
CASES = {
    "no dropout": (None, 0.5),
    "non-recurrent": (op.NonRecurrentDropout(keep=KEEP), 0.5),
    "locked": (op.LockedDropout(keep=KEEP), 0.5),
    "weight drop": (op.WeightDrop(keep=KEEP), 0.5),
    "embedding": (op.EmbeddingDropout(keep=KEEP), 0.5),
    "zoneout": (op.Zoneout(keep=KEEP), 2),
    "recurrent": (op.RecurrentDropout(keep=KEEP), 2),
    "variational": (op.VariationalDropout(keep=KEEP), 2),
}
IN_A_LOOP = ("zoneout", "recurrent", "variational")


def in_torch(name, tokens):
    """One epoch as a careful user would write it: what need not be in the loop over steps is done for all at once."""
    import torch
    from torch.nn import functional

    torch.set_num_threads(1)
    embedding, decoder = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)
    lstm = torch.nn.LSTM(WIDTH, WIDTH)
    parameters = [*embedding.parameters(), *lstm.parameters(), *decoder.parameters()]
    optimiser = torch.optim.SGD(parameters, lr=1.0)
    inputs, targets = (torch.from_numpy(part).view(BATCH, -1).T.split(LENGTH) for part in (tokens[:-1], tokens[1:]))

    def kept(*shape):
        return (torch.rand(*shape) < KEEP).float()

    def outside(x):
        steps = {"non-recurrent": LENGTH, "locked": 1, "variational": 1}.get(name)
        return x * (kept(steps, BATCH, WIDTH) / KEEP) if steps else x

    def fused(x, state):
        if name == "weight drop":
            dropped = {"weight_hh_l0": lstm.weight_hh_l0 * (kept(4 * WIDTH, WIDTH) / KEEP)}
            return torch.func.functional_call(lstm, dropped, (x, state))
        return lstm(x, state)

    def loop(x, state):
        (h,), (c,), outputs = *state, []
        masks = kept(BATCH, WIDTH) / KEEP if name == "variational" else kept(1 + (name == "zoneout"), *x.shape)
        for step, X in enumerate(functional.linear(x, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)):
            i, f, g, o = torch.addmm(X, h * masks if name == "variational" else h, lstm.weight_hh_l0.T).chunk(4, 1)
            memory = f.sigmoid() * c + i.sigmoid() * (g.tanh() * masks[0, step] if name == "recurrent" else g.tanh())
            new = o.sigmoid() * memory.tanh()
            h, c = (h.lerp(new, masks[0, step]), c.lerp(memory, masks[1, step])) if name == "zoneout" else (new, memory)
            outputs.append(h)
        return torch.stack(outputs), (h[None], c[None])

    def epoch():
        state = (torch.zeros(1, BATCH, WIDTH),) * 2
        for seen, wanted in zip(inputs, targets, strict=True):
            table = embedding.weight * (kept(VOCABULARY, 1) / KEEP) if name == "embedding" else embedding.weight
            top, state = (loop if name in IN_A_LOOP else fused)(outside(functional.embedding(seen, table)), state)
            optimiser.zero_grad()
            functional.cross_entropy(decoder(outside(top)).flatten(0, 1), wanted.flatten()).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 0.25)
            optimiser.step()
            state = tuple(part.detach() for part in state)

    return epoch


def in_ours(rule, tokens):
    model = op.LanguageModel(VOCABULARY, WIDTH, dropout=rule, lr=1.0, batch=BATCH, length=LENGTH)
    return lambda: simulate.train_language(model, tokens, tokens[: BATCH + 1], epochs=1, rng=0, progress=False)


def rows():
    for (name, (rule, target)), (kind, tokens) in itertools.product(CASES.items(), TEXTS.items()):
        ours, theirs = (COUNT / best(call) for call in (in_ours(rule, tokens), in_torch(name, tokens)))
        yield Row(
            f"LSTM, {name}, on {kind}, against PyTorch's {'loop' if name in IN_A_LOOP else 'fused nn.LSTM'}",
            f"{ours / theirs:.2f}× ({ours:,.0f} tokens/s against {theirs:,.0f})",
            f"{target:g}×",
            ours / theirs >= target,
        )
