"""Task sets: reading them from files, and writing our own format."""

from trainer.tasks.rankwise import dump_tasks
from trainer.tasks.reading import parse_tasks, read_tasks

__all__ = ["dump_tasks", "parse_tasks", "read_tasks"]
