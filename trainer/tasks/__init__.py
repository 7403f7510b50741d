"""Task sets: reading them from files, and writing our own format."""

from trainer.tasks.formats.rankwise import dump_tasks
from trainer.tasks.reading import UnknownFormatError, read_tasks, tasks_in

__all__ = ["UnknownFormatError", "dump_tasks", "read_tasks", "tasks_in"]
