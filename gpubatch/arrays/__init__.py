"""Shapes, regions and views of arrays that are read a region at a time."""
