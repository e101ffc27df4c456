"""The drift of the order parameters, and the learning curve that it gives."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..model import checks
from ..model.checks import Array
from ..model.network import Network
from ..model.state import State, Weights
from ..results.trajectory import DivergenceError, Trajectory, from_curves
from . import kinds
from .error import errors
from .integrate import Integration
from .symmetry import Symmetry, SymmetryWarning
from .system import OutOfRange, System

# A quadrature's error swamps a curve once its standard error is this fraction of the curve's largest value.
_SWAMPED = 0.1


class Drift(NamedTuple):
    """The time derivative of each order parameter."""

    Q: Array
    R: Array
    w: Array
    student: Weights


def drift(model: Network, state: State, points: int | None = None) -> Drift:
    """Return the time derivative at `state`, in the limit N → ∞.

    `points` sets the size of a recurrent model's quadrature. By default it grows until the result is within 1% of its
    largest entry.
    """
    system, rate = _at_start(model, state, points)
    return Drift(**system.fields(rate))


def _at_start(model: Network, state: State, points: int | None) -> tuple[System, Array]:
    try:
        system = kinds.system(model, state, points)
        return system, system.rate(system.pack(state), state.t)
    except OutOfRange:
        raise ValueError("the drift overflows at this state; give a state with smaller weights") from None


def solve(
    model: Network,
    state: State,
    t: ArrayLike,
    rtol: float = 1e-8,
    atol: float = 1e-11,
    points: int | None = None,
    stop_below: float | None = None,
) -> Trajectory:
    """Solve the equations of the limit N → ∞.

    Parameters
    ----------
    model, state
        What is learned, and from where.
    t
        Increasing output times on the clock of ``state.t``, or an end time, which gives 201 even ones.
    rtol, atol
        The integrator's tolerances on the order parameters.
    points
        The size of a recurrent model's quadrature, as in `drift`.
    stop_below
        An error at which to stop. The trajectory then ends at `stopped_at`.

    Raises
    ------
    DivergenceError
        If the solution blows up. Its `trajectory` holds the finite part.

    Warns
    -----
    SymmetryWarning
        If the start has interchangeable units, which stay so.
    """
    kinds.check(model, state)
    times = checks.output_times(t, state.t)
    tolerances = checks.real("rtol", rtol, 1e-13, 0.1), checks.positive("atol", atol)
    threshold = None if stop_below is None else checks.positive("stop_below", stop_below)
    size = 24 * len(times) * (state.gram.size + model.size(model.K))
    checks.fits_in_memory(size, f"{len(times)} output times", "ask for fewer")
    system, _ = _at_start(model, state, points)
    symmetry = Symmetry(system)
    if symmetry.twins:
        warnings.warn(
            f"{symmetry.twins} are exactly interchangeable at the start, and the equations keep them so: such a start "
            "never specialises. A real network breaks the tie after a time of order ln N; "
            "model.initial_state(N, rng) draws such a start",
            SymmetryWarning,
            stacklevel=2,
        )
    trajectory = _integrate(system, symmetry, times, *tolerances, threshold)
    if samples := system.samples():
        return _with_uncertainty(trajectory, [_sample(each, symmetry, trajectory.t, *tolerances) for each in samples])
    return trajectory


def _integrate(
    system: System, symmetry: Symmetry, times: Array, rtol: float, atol: float, threshold: float | None = None
) -> Trajectory:
    model, start = system.model, system.start

    def measured(reduced: Array, t: Any) -> dict[str, Any]:
        fields = system.fields(symmetry.expand(reduced))
        vector = model.join(fields["w"], fields["student"])
        eg = errors(model, fields["Q"], fields["R"], start.T, vector, system.teacher, t, **system.error_options)
        return {"eg": eg, **fields}

    def tied_rate(reduced: Array, t: float) -> Array:
        return symmetry.reduce(system.rate(symmetry.expand(reduced), t))

    integration = Integration(
        rate=tied_rate if symmetry.ties_entries else system.rate,
        t=start.t,
        x=symmetry.reduce(symmetry.x),
        rtol=max(rtol, system.roughness),
        atol=max(atol, system.roughness / 10),
        smooth=not system.roughness,
        gap=None if threshold is None else lambda x, t: float(measured(x[None], t)["eg"][0]) - threshold,
    )
    integration.run(times, [knot for schedule in model.schedules for knot in schedule.t])
    reached = np.concatenate(integration.times)
    trajectory = Trajectory(
        model=model,
        t=reached,
        T=start.T,
        v=start.v,
        teacher=start.teacher,
        stopped_at=float(integration.stopped_at),
        **measured(np.concatenate(integration.values), reached),
    )
    if integration.failure:
        raise DivergenceError(
            f"the solution diverges near t={integration.t:.6g}: {integration.failure}; lower lr or lr_w, or end "
            "earlier. The finite part is in this error's .trajectory",
            trajectory,
        )
    return trajectory


def _sample(system: System, symmetry: Symmetry, times: Array, rtol: float, atol: float) -> dict[str, Array]:
    """Return the curves of one independent estimate of the equations. They are NaN once it has blown up."""
    try:
        return _integrate(system, symmetry, times, rtol, atol).curves()
    except DivergenceError as error:
        missing = len(times) - len(error.trajectory.t)
        return {
            name: np.concatenate([curve, np.full((missing, *curve.shape[1:]), np.nan)])
            for name, curve in error.trajectory.curves().items()
        }


def _with_uncertainty(trajectory: Trajectory, samples: list[dict[str, Array]]) -> Trajectory:
    sem = {
        name: np.nan_to_num(np.std([each[name] for each in samples], axis=0, ddof=1), nan=np.inf)
        / math.sqrt(len(samples))
        for name in samples[0]
    }
    norm = math.sqrt(trajectory.Q.max() * trajectory.T.max())
    for name, scale in {"eg": trajectory.eg.max(), "Q": trajectory.Q.max(), "R": norm}.items():
        if (
            late := np.flatnonzero(sem[name].reshape(len(trajectory.t), -1).max(axis=1) > _SWAMPED * scale + 1e-12)
        ).size:
            message = f"the quadrature's error swamps {name} from t={trajectory.t[late[0]]:g} on; raise points="
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            break
    return dataclasses.replace(trajectory, uncertainty=dataclasses.replace(trajectory, **from_curves(sem)))
