"""A run's rows, and every change of its state."""
