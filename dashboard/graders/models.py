from functools import cached_property

from django.db import models
from django.urls import reverse

from dashboard.accounts.models import User
from dashboard.runs.models import Run
from trainer.config import GraderConfig
from trainer.endpoints import Address


class Endpoint(models.Model):
    name = models.SlugField(max_length=80, unique=True)
    url = models.CharField(max_length=500)
    key = models.CharField(max_length=4000, blank=True)  # Leaves the database only as an `Address`.

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("endpoint", args=[self.name])

    @property
    def address(self) -> Address:
        return Address(self.url, self.key)


class GraderVersion(models.Model):
    """It never changes, so a verdict's label says for good what made it."""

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
