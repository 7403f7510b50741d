from django.db import models

from dashboard.encryption.fields import WHY_UNREADABLE, EncryptedField, Unreadable
from dashboard.fields import AnyTextField
from dashboard.runs.models import Run


class Alert(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="alerts")
    attempt = models.PositiveIntegerField()
    kind = models.CharField()
    step = models.BigIntegerField()
    message = AnyTextField()
    created_at = models.DateTimeField(auto_now_add=True)
    dismissed = models.BooleanField(default=False)
    send_at = models.DateTimeField(null=True, db_index=True)  # When to try the webhook next. Null when that is over.
    tries = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-pk"]
        constraints = [models.UniqueConstraint(fields=["run", "attempt", "kind"], name="one_alert_per_attempt")]

    def __str__(self) -> str:
        return self.message


class Watch(models.Model):
    """How far a run has been checked for alerts."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    cursor = models.BigIntegerField(default=0)
    status = models.CharField(default="")

    def __str__(self) -> str:
        return f"watch on run {self.pk}"


class Webhook(models.Model):
    """There is at most one webhook. Its address is a secret, so no page shows more than the host."""

    url = EncryptedField()
    site = models.CharField(max_length=500)  # Where its admin reached this dashboard, for the links in messages.
    fault = AnyTextField(default="")  # Of the latest delivery.

    def __str__(self) -> str:
        return "the webhook"

    @property
    def unreadable(self) -> str:
        """A sentence that says where to enter the address again, or "" if it can be read."""
        if not isinstance(self.url, Unreadable):
            return ""
        return f"The webhook's address must be entered again, under Account, Webhook for alerts: {WHY_UNREADABLE}."
