"""Trajectories and ensembles, with their storage and plots."""
