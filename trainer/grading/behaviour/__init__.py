"""Runs the passers on inputs near the tested ones, and compares them with the reference or with each other."""
