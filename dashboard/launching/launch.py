"""Queues runs and jobs. A policy's training starts afresh, as a fork of a checkpoint, or as a sweep of either."""

from collections.abc import Sequence

from django.db import transaction

from dashboard import queue
from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.graders import catalog as graders
from dashboard.graders import privileges
from dashboard.launching import preflight
from dashboard.runs.models import Block, Checkpoint, Milestone, Run
from trainer.config import InvalidSettingsError, RunConfig
from trainer.files.configs import presets
from trainer.run.jobs import Job
from trainer.run.sweeps import Variant, check_distinct, origin_of


def problems(config: RunConfig, person: User, start: Checkpoint | None, *, ask_hub: bool = True) -> dict[str, str]:
    """What forbids a launch, by setting. Privileges come first, or other checks would reveal the server's folders."""
    found = privileges.problems(config, person) or preflight.problems(config, ask_hub=ask_hub)
    return found | (preflight.fork_problems(start, config) if start else {})


def check_sweep(variants: Sequence[Variant], person: User, start: Checkpoint | None, *, ask_hub: bool = True) -> None:
    first_seed = [variant for variant in variants if variant.config.seed == variants[0].config.seed]
    for label, config in first_seed:
        if found := problems(config, person, start, ask_hub=ask_hub):
            raise InvalidSettingsError(found, origin_of(label))
    check_distinct([Variant(label, graders.pinned(config)) for label, config in first_seed])


def launch(name: str, config: RunConfig, owner: User, start: Checkpoint | None = None) -> Run:
    if found := problems(config, owner, start):
        raise InvalidSettingsError(found, "config")
    return queue_run(name, config, owner, start=start)


@transaction.atomic
def launch_sweep(name: str, variants: Sequence[Variant], owner: User, start: Checkpoint | None = None) -> list[Run]:
    """Queues all of a sweep's runs, or none. They share a tag, by which the list finds them again."""
    check_sweep(variants, owner, start)
    runs = [queue_run(f"{name[:100]}: {label[-98:]}", config, owner, start=start) for label, config in variants]
    for run in runs:
        run.tags = [f"sweep-{runs[0].pk}"]
    Run.objects.bulk_update(runs, ["tags"])
    return runs


@transaction.atomic
def queue_run(
    name: str,
    config: RunConfig,
    owner: User,
    job: Job = "train",
    steps: int | None = None,
    start: Checkpoint | None = None,
) -> Run:
    privileges.check(config, owner)
    stored = graders.pinned(config).model_dump(mode="json")
    run = Run(name=name, owner=owner, config=stored, job=job, steps=steps or config.steps)
    if start:
        run.forked_from, run.parent_id, run.forked_at_step, run.step = start, start.run_id, start.step, start.step
    run.save()
    if start and job == "train":  # A fork keeps the blocks of its parent.
        Block.objects.bulk_create(
            Block(run=run, source=block.source, task=block.task, owner_id=block.owner_id)
            for block in start.run.blocks.all()
        )
    record(owner, "launched", name, run.pk)
    queue.train(run.pk)
    return run


@transaction.atomic
def queue_demo(owner: User) -> Run | None:
    _, first_time = Milestone.objects.get_or_create(name="demo queued")
    return queue_run("demo", presets()["demo"][1], owner) if first_time else None
