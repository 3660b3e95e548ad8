"""The loops around the formulas on the CPU, compiled by Numba."""
