"""Imports another trainer's rollouts and curves as a run. `trainer.imports` reads the files."""
