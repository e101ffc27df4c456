"""Compiled arithmetic: vector maths, generated averages, network steps and masks."""
