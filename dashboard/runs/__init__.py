"""Runs: their state, the form that launches one and the page that follows it."""
