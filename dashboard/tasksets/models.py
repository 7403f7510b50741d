import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self

from django.contrib.postgres.indexes import HashIndex
from django.db import models
from django.urls import reverse
from django.utils import timezone
from pydantic import TypeAdapter

from dashboard.accounts.models import User
from dashboard.encryption.fields import WHY_UNREADABLE, EncryptedField, Unreadable
from dashboard.fields import AnyTextField
from dashboard.graders.models import GraderVersion
from dashboard.rollouts.models import Rollout
from dashboard.runs.models import Run
from rankwise import records
from trainer.records.audits import Audit
from trainer.records.making import MadeTasks, MakingRequest, Phase, Rejected

MAX_NAME_LENGTH = 80
MAX_LISTED = 300  # Of the tasks and the rejected candidates of a making.
PROBLEMS = TypeAdapter(tuple[records.Problem, ...])


class CheckStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


UNDER_WAY = (CheckStatus.QUEUED, CheckStatus.RUNNING)


class TaskSet(models.Model):
    """A set's tasks never change, so a run that names it can always resume. A change makes a new set in its family."""

    name = models.SlugField(max_length=MAX_NAME_LENGTH, unique=True)
    family = models.CharField()  # The name of its first version: an upload, or the demo.
    owner = models.ForeignKey(User, models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)
    file_name = AnyTextField()
    copied_from = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")  # By its audit.
    format = models.CharField()
    version = models.CharField()  # A digest of its tasks, which each run's log repeats.
    size = models.PositiveIntegerField()
    has_demonstrations = models.BooleanField()  # A warm start needs some.
    has_targets = models.BooleanField()  # A single-turn run needs one in every task.
    problems_json = models.TextField()  # Rows of the file that could not become tasks.

    check_status = models.CharField(choices=CheckStatus, default=CheckStatus.QUEUED)
    check_done = models.PositiveIntegerField(default=0)
    check_total = models.PositiveIntegerField(default=0)
    check_deaths = models.PositiveIntegerField(default=0)  # Of workers in mid-check.
    check_cause = AnyTextField(default="")
    check_note = AnyTextField(default="", db_default="")  # What the check is cloning or pulling.
    check_audits = models.BooleanField(default=False, db_default=False)  # The latest check was asked to audit too.
    report_json = models.TextField(default="")
    audit_json = models.TextField(default="", db_default="")

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("task_set", args=[self.name])

    @cached_property
    def problems(self) -> tuple[records.Problem, ...]:
        return PROBLEMS.validate_json(self.problems_json)

    @cached_property
    def report(self) -> records.CheckReport | None:
        return records.CheckReport.model_validate_json(self.report_json) if self.report_json else None

    @cached_property
    def audit(self) -> Audit | None:
        return Audit.model_validate_json(self.audit_json) if self.audit_json else None

    @property
    def is_checking(self) -> bool:
        return self.check_status in UNDER_WAY

    @property
    def author(self) -> User:
        """Who named its repositories, which a later version or a copy only repeats."""
        first = self.history.earliest("pk")
        return first.copied_from.author if first.copied_from else first.owner

    @property
    def history(self) -> "models.QuerySet[TaskSet]":
        """This version and the earlier ones, newest first."""
        return TaskSet.objects.filter(family=self.family, pk__lte=self.pk)

    @property
    def first_rows(self) -> "models.QuerySet[Task]":
        """Every task, as the first stored version has it."""
        return self.history.earliest("pk").tasks.all()

    def current(self, rows: Iterable["Task"]) -> Iterator["Task"]:
        """Some of `first_rows`, as this version has them."""
        later = Task.objects.filter(task_set__in=self.history).exclude(task_set=self.history.earliest("pk"))
        changed = {row.name: row for row in later}
        return (changed.get(row.name, row) for row in rows)


class Revision(models.Model):
    """What sets a version apart from the one before: a counterexample that became a hidden test, or was taken out."""

    task_set = models.OneToOneField(TaskSet, models.CASCADE, primary_key=True, related_name="revision")
    task = AnyTextField()
    key = models.CharField()  # Of the test.
    removes = models.BooleanField(default=False)
    finding_json = models.TextField()
    rollout = models.ForeignKey(Rollout, models.SET_NULL, null=True)
    job = models.ForeignKey(Run, models.SET_NULL, null=True)  # The re-grade that found it.

    # The rollout's patch or else its reply, which outlive its run, and how the check of this version judged it.
    patch = AnyTextField(default="")
    reply = AnyTextField(default="")
    outcome = models.CharField(default="")
    output = AnyTextField(default="")
    left_out = AnyTextField(default="")  # Why runs would not train on the task as it now is.

    def __str__(self) -> str:
        return self.task

    @cached_property
    def finding(self) -> records.Finding:
        return records.Finding.model_validate_json(self.finding_json)

    @property
    def counterexample(self) -> records.Counterexample:
        assert self.finding.counterexample
        return self.finding.counterexample


class Task(models.Model):
    """A later version of a set has a row only for the task that it changed."""

    task_set = models.ForeignKey(TaskSet, models.CASCADE, related_name="tasks")
    name = AnyTextField()  # The record's id.
    record_json = models.TextField()

    class Meta:
        ordering = ["pk"]
        indexes = [HashIndex(fields=["name"])]

    def __str__(self) -> str:
        return self.record.id

    @cached_property
    def record(self) -> records.Task:
        return records.Task.model_validate_json(self.record_json)


class MakingProgress(records.Record):
    """How far a making has come. The lists hold the latest 300, and a task is its id with its first line."""

    phase: Phase = "fetching"
    download: str = ""
    remarks: tuple[str, ...] = ()
    task_count: int = 0
    rejected_count: int = 0
    tasks: tuple[tuple[str, str], ...] = ()
    rejected: tuple[Rejected, ...] = ()

    @classmethod
    def of(cls, made: MadeTasks) -> Self:
        return cls(
            phase=made.phase,
            download=made.download,
            remarks=made.remarks,
            task_count=len(made.tasks),
            rejected_count=len(made.rejected),
            tasks=tuple((task.id, _first_line(task.statement)) for task in made.tasks[-MAX_LISTED:]),
            rejected=made.rejected[-MAX_LISTED:],
        )


def _first_line(statement: str) -> str:
    return statement.partition("\n")[0][:200].rstrip(":")


class Making(models.Model):
    """A worker's job of making a task set from a repository."""

    name = models.SlugField(max_length=MAX_NAME_LENGTH)  # That the set will have.
    owner = models.ForeignKey(User, models.PROTECT)
    request_json = models.TextField()
    writer = models.ForeignKey(GraderVersion, models.PROTECT, null=True)  # Whose model writes the statements.
    task_set = models.OneToOneField(TaskSet, models.SET_NULL, null=True)

    status = models.CharField(choices=CheckStatus, default=CheckStatus.QUEUED)
    is_stopping = models.BooleanField(default=False)  # A person has asked, and the worker is still to act on it.
    deaths = models.PositiveIntegerField(default=0)  # Of workers in the middle of it.
    cause = AnyTextField(default="")
    progress_json = models.TextField(default="{}")
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("task_set_making", args=[self.pk])

    @cached_property
    def request(self) -> MakingRequest:
        return MakingRequest.model_validate_json(self.request_json)

    @cached_property
    def progress(self) -> MakingProgress:
        return MakingProgress.model_validate_json(self.progress_json)

    @property
    def is_under_way(self) -> bool:
        return self.status in UNDER_WAY

    @property
    def seconds(self) -> float:
        has_begun = self.status != CheckStatus.QUEUED
        return (
            ((self.ended_at or timezone.now()) - self.started_at).total_seconds()
            if self.started_at and has_begun
            else 0
        )


class PrivateRepository(models.Model):
    """An address for which somebody has given a token. The row outlives the token, as the workers' clones do."""

    address = models.CharField(unique=True)
    owner = models.ForeignKey(User, models.PROTECT)
    token = EncryptedField(blank=True, default="")
    is_shared = models.BooleanField(default=False)  # Every member may name it.
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["address"]

    def __str__(self) -> str:
        return self.address

    @property
    def has_token(self) -> bool:
        return bool(self.token)

    @property
    def unreadable(self) -> str:
        """A sentence that says where to enter the token again, or "" if it can be read."""
        if not isinstance(self.token, Unreadable):
            return ""
        return f"The token of {self} must be entered again, under Task sets, Private repositories: {WHY_UNREADABLE}."


class Rubric(models.Model):
    """A stored rubric replaces the one in the task's own row, if there is one."""

    source = models.SlugField(max_length=80)  # A family of task sets, whose versions share their rubrics.
    task = AnyTextField()
    record_json = models.TextField()
    job = models.ForeignKey(Run, models.SET_NULL, null=True)  # The one whose grader wrote it.
    editor = models.ForeignKey(User, models.PROTECT, null=True)  # The last person to change it.
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["source", "task"]
        constraints = [models.UniqueConstraint(fields=["source", "task"], name="one_rubric_per_task")]

    def __str__(self) -> str:
        return self.task

    def get_absolute_url(self) -> str:
        """The source of an imported run may be any text, which a path cannot hold."""
        if re.fullmatch("[-a-zA-Z0-9_]+", self.source):
            return reverse("rubric", args=[self.source], query={"task": self.task})
        return reverse("rubric", args=["-"], query={"source": self.source, "task": self.task})

    @cached_property
    def record(self) -> records.Rubric:
        return records.Rubric.model_validate_json(self.record_json)
