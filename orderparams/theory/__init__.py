"""The limit N → ∞: the drift, its solution, and what follows from them."""
