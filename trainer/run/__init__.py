"""A run from its start or resume to its end. `loop` is the method, and the rest starts, halts and saves it."""
