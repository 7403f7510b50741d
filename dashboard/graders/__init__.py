"""Saved graders, and the endpoints that serve their models."""
