"""Workers, and whole runs, as jobs in a batch queue."""
