from functools import cached_property

from django.db import models
from django.urls import reverse

from dashboard.accounts.models import User
from dashboard.encryption.fields import WHY_UNREADABLE, EncryptedField, Unreadable
from dashboard.runs.models import Run
from rankwise.endpoints import Address
from rankwise.errors import ConfigError
from rankwise.settings import GraderConfig


class Endpoint(models.Model):
    name = models.SlugField(max_length=80, unique=True)
    url = models.CharField(max_length=500)  # With any part that may be a token masked.
    secret_url = EncryptedField(blank=True, default="")  # The whole address, if a part is masked.
    key = EncryptedField(blank=True)  # Leaves the database only as an `Address`.

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("endpoint", args=[self.name])

    @property
    def address(self) -> Address:
        if isinstance(self.secret_url, Unreadable) or isinstance(self.key, Unreadable):
            raise ConfigError(self.unreadable)
        return Address(self.secret_url or self.url, self.key)

    @property
    def unreadable(self) -> str:
        """A sentence that says which secret to enter again and where, or "" if all can be read."""
        secrets = {"address": self.secret_url, "key": self.key}
        if not (lost := " and ".join(name for name, value in secrets.items() if isinstance(value, Unreadable))):
            return ""
        return (
            f'The {lost} of the endpoint "{self.name}" must be entered again, under Graders, Endpoints: '
            f"{WHY_UNREADABLE}."
        )


class GraderVersion(models.Model):
    """A version never changes, so a verdict's label always says which settings made it."""

    name = models.SlugField(max_length=80)
    number = models.PositiveIntegerField()
    settings = models.JSONField()
    owner = models.ForeignKey(User, models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)
    taught_by = models.ForeignKey(Run, models.SET_NULL, null=True)

    class Meta:
        ordering = ["name", "-number"]
        constraints = [models.UniqueConstraint(fields=["name", "number"], name="one_grader_per_label")]

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"

    def get_absolute_url(self) -> str:
        return f"{reverse('grader', args=[self.name])}?version={self.number}"

    @cached_property
    def config(self) -> GraderConfig:
        return GraderConfig.model_validate(self.settings | {"name": str(self)})
