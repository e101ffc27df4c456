"""Recurrent networks under dropout, in PyTorch, written from the table of rules. It imports nothing of the product.

A rule is given by its name and options. Masks have the axes (example, pass, step, gate, row, column), with length 1
where they are shared.
"""

from typing import NamedTuple

import torch

GATES = {"linear": 1, "tanh": 1, "lstm": 4, "gru": 3}


class Place(NamedTuple):
    """One mask of a rule: the sites that it multiplies, and which axes have draws of their own."""

    sites: tuple
    layer: int
    per_step: bool
    per_gate: bool = False
    per_row: bool = False
    per_column: bool = True

    @property
    def on_inputs(self):
        return self.sites == ("input",) and self.layer == 0

    def shape(self, length, gates, units, columns):
        flags = (self.per_step, self.per_gate, self.per_row, self.per_column)
        return tuple(n if own else 1 for n, own in zip((length, gates, units, columns), flags, strict=True))


def places(name, options, cell, layers):
    """The table of rules."""
    per_step = options.get("per", "sequence" if name == "DropConnect" else "step") == "step"

    def everywhere(*sites, **axes):
        return [Place(sites, layer, per_step, **axes) for layer in range(layers)]

    output, inputs = everywhere("output")[-1:], everywhere("input")
    match name:
        case "Dropout":
            return output
        case "InputDropout":
            return inputs[:1]
        case "DropConnect":
            return everywhere("input", per_gate=True, per_row=True)[:1]
        case "NonRecurrentDropout":
            return inputs + output
        case "VariationalDropout":
            untied = not options["tied"]
            return everywhere("input", per_gate=untied) + everywhere("recurrent", per_gate=untied) + output
        case "LockedDropout":
            parts = {"input": inputs[:1], "between": inputs[1:], "output": output}
            return [place for site in options["sites"] or parts for place in parts[site]]
        case "RNNDrop":
            return everywhere("state")
        case "RecurrentDropout":
            return everywhere("update" if cell in ("lstm", "gru") else "recurrent")
        case "Zoneout" if options["shared"]:
            return everywhere("h", "c")
        case "Zoneout":
            return [
                place for site in options["sites"] or ("hc" if cell == "lstm" else "h") for place in everywhere(site)
            ]
        case "WeightDrop":
            return everywhere("weights", per_gate=True, per_row=True, per_column=not options["rows"])
    raise KeyError(name)


def _step(cell, X, H, h, c, m):
    """X and H have the axes (example, pass, gate, unit)."""
    if cell == "lstm":
        i, f, g, o = (X + H).unbind(-2)
        c_new = m("state") * (f.sigmoid() * c + i.sigmoid() * m("update") * g.tanh())
        h_new = o.sigmoid() * c_new.tanh()
        c = m("c") * c_new + (1 - m("c")) * c
    elif cell == "gru":
        r, z, _ = (X + H).sigmoid().unbind(-2)
        n = (X[..., 2, :] + r * H[..., 2, :]).tanh()
        h_new = m("state") * (z * h + (1 - z) * m("update") * n)
    else:
        total = (X + H)[..., 0, :]
        h_new = m("state") * (total.tanh() if cell == "tanh" else total)
    return m("h") * h_new + (1 - m("h")) * h, c


def _product(masks, site, layer):
    product = torch.ones((1,) * 6, dtype=torch.float64)
    for place, values in masks:
        if site in place.sites and place.layer == layer:
            product = product * values
    return product


def times(weight, gates, mask, x):
    """Return (mask * weight) x by (example, pass, step, gate, unit), for x by (example, pass, step, column)."""
    return (mask * weight.reshape(gates, -1, weight.shape[-1]) * x[..., None, None, :]).sum(-1)


def first_fields(cell, weight, inputs, masks=()):
    """Return what the first layer's input weights make of inputs by (example, step, N)."""
    return times(weight, GATES[cell], _product(masks, "input", 0), inputs[:, None])


def run(cell, layers, weights, fields, masks=()):
    """Return the outputs, and the top layer before and after the output's mask, by (example, pass, step)."""
    gates, length, sequence = GATES[cell], fields.shape[2], None
    for layer in range(layers):
        W_hh, b_ih, b_hh = (weights[f"{name}_l{layer}"] for name in ("weight_hh", "bias_ih", "bias_hh"))
        if layer:
            fields = times(weights[f"weight_ih_l{layer}"], gates, _product(masks, "input", layer), sequence)
        sites = ("recurrent", "weights", "state", "update", "h", "c")
        here = {site: _product(masks, site, layer).expand(-1, -1, length, -1, -1, -1) for site in sites}
        h = c = torch.zeros_like(fields[:, :, 0, 0])
        states = []
        for s in range(length):
            now = {site: values[:, :, s] for site, values in here.items()}
            X = fields[:, :, s] + b_ih.reshape(gates, -1)
            H = times(W_hh, gates, now["weights"] * now["recurrent"], h) + b_hh.reshape(gates, -1)
            h, c = _step(cell, X, H, h, c, lambda site, now=now: now[site][:, :, 0, 0])
            states.append(h)
        sequence = torch.stack(states, dim=2)
    masked = _product(masks, "output", layers - 1)[:, :, :, 0, 0] * sequence
    return masked @ weights["readout"], sequence, masked


def loss(outputs, top, masked, targets, ar=0, tar=0, fraternal=0):
    """Return the sum over the examples of their losses. Each mean runs over passes, steps and units."""
    total = (targets - outputs).square().mean() / 2 + ar * masked.square().mean()
    if top.shape[2] > 1:
        total = total + tar * top.diff(dim=2).square().mean()
    if fraternal:
        total = total + fraternal * (outputs[:, 0] - outputs[:, 1]).square().mean()
    return len(outputs) * total
