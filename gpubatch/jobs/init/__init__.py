"""A first job file for a data set: what `gpubatch init` writes."""
