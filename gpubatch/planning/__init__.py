"""Integer arithmetic on shapes: output chunks, blocks and the memory that they need."""
