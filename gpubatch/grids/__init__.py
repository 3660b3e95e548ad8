"""Grids on the Earth, and the positions and weights that take one to another."""
