from django.db import models

from dashboard.accounts.models import User
from dashboard.fields import AnyTextField


class Action(models.Model):
    """Something that a person did. It names its subject in words, so it outlives a deleted subject."""

    person = models.ForeignKey(User, models.PROTECT)
    verb = models.CharField()
    subject = AnyTextField()
    run_id = models.BigIntegerField(null=True, db_index=True)
    time = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"{self.person} {self.verb} {self.subject}"
