"""Several runs side by side: their curves, their settings and their held-out results."""
