"""Arrays in, arrays out: the formulas, and the loops that run them on each device."""
