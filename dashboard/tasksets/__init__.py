"""Uploaded task sets and their checks."""
