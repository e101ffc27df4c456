"""What is learned: networks, rules, schedules and states. Checked data, with no numba and no sympy."""
