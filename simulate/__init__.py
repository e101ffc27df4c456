"""Simulation of `orderparams` models at finite N, and a statistical test of the theory against it."""

from . import testing
from .report import Report
from .runner import run
from .validator import validate

__all__ = ["Report", "run", "testing", "validate"]
