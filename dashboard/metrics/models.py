from django.contrib.postgres.fields import ArrayField
from django.db import models

from dashboard.runs.models import Run


class Write(models.Model):
    """The points of one write, of any keys, staged until there are enough to be worth sorting into chunks."""

    run = models.ForeignKey(Run, models.CASCADE)
    last_number = models.BigIntegerField()
    keys = ArrayField(models.TextField())
    key_indexes = models.BinaryField()  # For each point, its place in `keys`.
    points = models.BinaryField()

    def __str__(self) -> str:
        return f"points through event {self.last_number}"


class Key(models.Model):
    """A key that has chunks. These rows keep listing a run's keys quick as the run grows."""

    run = models.ForeignKey(Run, models.CASCADE)
    name = models.TextField()

    def __str__(self) -> str:
        return self.name


class Chunk(models.Model):
    """Points of one key. A chunk is never appended to: rewriting it would flood the write-ahead log."""

    run = models.ForeignKey(Run, models.CASCADE, db_index=False)
    key = models.TextField()
    last_number = models.BigIntegerField()
    points = models.BinaryField()
    outline = models.BinaryField(null=True)  # Thinned, so that a long curve's chart reads little.

    class Meta:
        indexes = [models.Index(fields=["run", "key"]), models.Index(fields=["run", "last_number"])]

    def __str__(self) -> str:
        return f"{self.key} through event {self.last_number}"
