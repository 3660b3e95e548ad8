"""Finds the grids that a job's `grid` runs between, and makes operators of them."""
