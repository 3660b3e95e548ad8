"""Input formats, one module for each."""
