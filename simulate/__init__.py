"""Simulation of `orderparams` models at finite N, and a statistical test of the theory against it."""

from . import testing
from .language.result import LanguageRun
from .language.train import train_language
from .report import Report
from .runner import run
from .validator import validate

__all__ = ["LanguageRun", "Report", "run", "testing", "train_language", "validate"]
