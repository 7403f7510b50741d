"""Readers of rollout files."""

from trainer.imports.reading import Imported, read_rollouts

__all__ = ["Imported", "read_rollouts"]
