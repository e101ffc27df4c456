"""Runs a job over a grid, on any executor, and keeps what is finished."""
