from django.db import models

from dashboard.accounts.models import User
from dashboard.fields import AnyTextField
from dashboard.runs.models import Run


class Upload(models.Model):
    """A file that waits for its run's import or, if it has no run, for a person to map its columns."""

    name = AnyTextField()
    owner = models.ForeignKey(User, models.CASCADE)
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="uploads")
    pass_reward = models.FloatField(null=True)
    tries = models.PositiveIntegerField(default=0)  # Imports that began, and never came to any end.
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class Part(models.Model):
    upload = models.ForeignKey(Upload, models.CASCADE, related_name="parts")
    data = models.BinaryField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"part of upload {self.upload_id}"
