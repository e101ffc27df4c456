"""Written by `python -m orderparams.derive`. Do not edit."""
