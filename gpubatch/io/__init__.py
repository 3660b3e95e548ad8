"""Opening inputs and creating outputs."""
