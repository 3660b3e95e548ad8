"""All that Numba compiles, apart from the formulas: the loops around them."""
