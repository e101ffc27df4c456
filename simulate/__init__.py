"""Simulation of `orderparams` models at finite N, and a statistical test of the theory against it."""

from .runner import run

__all__ = ["run"]
