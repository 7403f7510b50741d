"""Chooses the groups of each kind of job, and queues it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from django.db import transaction
from django.db.models import Q, QuerySet
from pydantic import Field

from dashboard.accounts.models import User
from dashboard.graders import catalog
from dashboard.jobs.models import JobCase
from dashboard.launching import preflight
from dashboard.launching.launch import queue_run
from dashboard.launching.preflight import changes_to_model
from dashboard.pages.inputs import Posted
from dashboard.rollouts.models import Group, Judgement
from dashboard.runs.models import Checkpoint, Run
from rankwise.errors import InputError
from rankwise.settings import GraderConfig
from trainer.config import InvalidSettingsError, RunConfig
from trainer.credit import method_named
from trainer.run.jobs import Job

EVALUATION_DEFAULTS = {"samples": 8, "tasks": 1000}


class NewRegrade(Posted):
    grader: str = ""
    pick: Literal["moved", "newest", "ranked", "mixed"] = "moved"
    groups: int = Field(100, ge=1, le=100_000)
    both_ways: bool = False


class NewRubrics(Posted):
    grader: str = ""
    pass_rate: float = Field(0.8, ge=0, le=1)
    tasks: int = Field(50, ge=1, le=100_000)


def queue_regrade(run: Run, regrade: NewRegrade, owner: User) -> Run:
    """Picks the groups that people ranked, or trained ones with a passer, or any with a passer if none trained."""
    grader, both_ways = _checked(regrade.grader), regrade.both_ways
    passing = _sampled(run).filter(Q(kind="mixed") if regrade.pick == "mixed" else Q(passed__gt=0))
    trained = passing.filter(use="trained")
    if regrade.pick == "ranked":
        groups, wanted = run.group_set.filter(rankings__isnull=False).distinct(), "that people ranked"
    else:
        groups = trained if trained.exists() else passing
        wanted = "with both passes and failures" if regrade.pick == "mixed" else "with a passer"
    order = ("-moved", "-number") if regrade.pick == "moved" else ("-number",)
    if not (ids := list(groups.order_by(*order).values_list("pk", flat=True)[: regrade.groups])):
        raise InputError(f"This run has no group {wanted} yet.")
    job: Job = "order_check" if both_ways else "regrade"
    name = f"{'Order check' if both_ways else 'Re-grade'} of {run.name} by {grader or 'evidence'}"
    return _queue(job, name, _with_grader(run, grader), dict.fromkeys(ids, ""), owner)


def queue_rubrics(run: Run, rubrics: NewRubrics, owner: User) -> Run:
    """For each task that passes often enough, picks its group with the most passers, and of those the newest."""
    grader, pass_rate = _checked(rubrics.grader), rubrics.pass_rate
    by_task = defaultdict(list)
    for group in _sampled(run).filter(scored__gt=0).only("run", "source", "task", "passed", "scored"):
        by_task[group.source, group.task].append(group)
    ids = [
        max(groups, key=lambda group: (group.passed, group.pk)).pk
        for groups in by_task.values()
        if (passed := sum(group.passed for group in groups))
        and passed >= pass_rate * sum(group.scored for group in groups)
    ]
    if not ids:
        raise InputError(f"No task of this run passed in {pass_rate:.0%} of its rollouts. Lower the pass rate.")
    name = f"Rubrics from {run.name} by {grader or 'evidence'}"
    return _queue("rubrics", name, _with_grader(run, grader), dict.fromkeys(sorted(ids)[-rubrics.tasks :], ""), owner)


def queue_teaching(name: str, sources: Sequence[Run], config: RunConfig, owner: User) -> Run:
    verdicts, tasks = {}, set()
    for group, judgement in (pair for source in sources for pair in _judged(source)):
        if group.passed < 2:
            continue
        if config.teaching.teacher == "evidence":
            verdicts[group.pk] = ""
        elif judgement.verdict and judgement.verdict.is_exemplary:
            verdicts[group.pk] = judgement.verdict_json
        else:
            continue
        tasks.add(group.task)
    if len(tasks) < 2:
        needed = "two or more passers" + (" and a valid agentic verdict" if config.teaching.teacher == "stored" else "")
        raise InputError(f"A grader needs groups of at least two tasks, each with {needed}. These have {len(tasks)}.")
    return _queue("teach", name, config, verdicts, owner)


def _checked(label: str) -> str:
    """The exact label of a grader that can run, or "" for the built-in one."""
    if label in ("", catalog.BUILT_IN):
        return ""
    if (saved := catalog.find(label)) is None:
        raise InputError(f'No grader is saved as "{label}".')
    catalog.address_of(saved.config)
    return str(saved)


def _sampled(run: Run) -> QuerySet[Group]:
    return run.group_set.filter(superseded=False).exclude(use="evaluation")


def _judged(source: Run) -> Iterator[tuple[Group, Judgement]]:
    """A run's groups with their own verdicts, or a re-grade's with that job's."""
    yield from ((group, group) for group in source.group_set.filter(superseded=False).iterator())
    yield from ((regrade.group, regrade) for regrade in source.regrade_set.select_related("group").iterator())


def _with_grader(run: Run, label: str) -> RunConfig:
    """A run with binary credit ignores ranks, so its re-grade shows what redistribution would have done."""
    config = run.run_config
    mode = config.credit.mode if method_named(config.credit.mode).needs_verdict else "redistribute"
    credit = config.credit.model_copy(update={"mode": mode})
    return config.model_copy(update={"grader": GraderConfig(name=label), "credit": credit, "deterministic": False})


@transaction.atomic
def _queue(job: Job, name: str, config: RunConfig, verdicts: Mapping[int, str], owner: User) -> Run:
    run = queue_run(name, config, owner, job, steps=config.steps if job == "teach" else len(verdicts))
    rows = (JobCase(job=run, group_id=group, verdict_json=verdict) for group, verdict in verdicts.items())
    JobCase.objects.bulk_create(rows, batch_size=500)
    return run


def evaluation_config(checkpoint: Checkpoint) -> RunConfig:
    return checkpoint.run.run_config.changed(evaluation=EVALUATION_DEFAULTS, warm_start={"steps": 0})


def queue_evaluation(checkpoint: Checkpoint, config: RunConfig, owner: User, name: str = "") -> Run:
    """Like a fork, the job gets a copy of the checkpoint, so the run may delete its own."""
    if problems := preflight.problems(config, ask_hub=False) | changes_to_model(checkpoint, config):
        raise InvalidSettingsError(problems, "config")
    sets = ", ".join(config.tasks.held_out or config.tasks.train)
    name = name or f"{checkpoint.run.name} at step {checkpoint.step} on {sets}"
    return queue_run(name, config, owner, "evaluate", start=checkpoint)


def queue_export(checkpoint: Checkpoint, owner: User) -> Run:
    """The job has only the run's model settings, so it needs none of the run's graders, servers or task sets."""
    name = f"Export of {checkpoint.run.name[:150]} at step {checkpoint.step}"
    return queue_run(name, RunConfig(model=checkpoint.run.run_config.model), owner, "export", start=checkpoint)
