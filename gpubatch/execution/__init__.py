"""What a worker does with a block, and the Dask array made of that."""
