"""The arithmetic of every method, written once in a subset of Python that each backend compiles."""
