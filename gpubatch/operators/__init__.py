"""Operators: what is computed, and which input each region of an output needs."""
