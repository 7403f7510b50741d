"""Curves: how points are stored, thinned and sent to browsers."""
