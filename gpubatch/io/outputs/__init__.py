"""The output store: its layout, its lease and its resume record."""
