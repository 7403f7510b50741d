"""Trains code agents with ranked groups. A plain library: it needs no server, database or queue."""
