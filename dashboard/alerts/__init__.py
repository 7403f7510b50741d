"""Warnings about a run, on its page and by webhook."""
