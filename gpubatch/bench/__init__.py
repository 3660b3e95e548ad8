"""The correctness and performance harness."""
