"""A page about a finished run that outlives its cluster."""
