"""Races gpubatch against the alternatives, and prints the results as Markdown tables."""
