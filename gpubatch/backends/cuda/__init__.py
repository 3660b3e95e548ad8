"""The loops around the formulas on the GPU, compiled by CuPy."""
