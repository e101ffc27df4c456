"""The sympy derivation, and the printer that turns it into kernels."""
