"""The timer, and running statistics."""
