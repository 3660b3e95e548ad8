"""Compiled geometry on the unit sphere. A polygon is a row of unit vectors, padded with NaN."""
