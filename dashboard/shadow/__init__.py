"""What GAGAR would have changed in a run: by the verdicts of shadow mode, or by those of a re-grade."""
