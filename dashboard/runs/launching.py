"""Launches a policy's training: afresh, as a fork of a checkpoint, or as a sweep of either."""

from collections.abc import Sequence

from django.db import transaction

from dashboard.accounts.models import User
from dashboard.graders import catalog as graders
from dashboard.runs import checkpoints, lifecycle, preflight, privileges
from dashboard.runs.models import Block, Checkpoint, Run
from trainer.config import InvalidSettingsError, RunConfig
from trainer.run.sweeps import Variant, check_distinct, origin_of


def problems(config: RunConfig, person: User, start: Checkpoint | None, *, ask_hub: bool = True) -> dict[str, str]:
    """By setting. Privileges come first, since any further check would tell what the server has in a folder."""
    found = privileges.problems(config, person) or preflight.problems(config, ask_hub=ask_hub)
    return found | (checkpoints.fork_problems(start, config) if start else {})


def check_sweep(variants: Sequence[Variant], person: User, start: Checkpoint | None, *, ask_hub: bool = True) -> None:
    first_seed = [variant for variant in variants if variant.config.seed == variants[0].config.seed]
    for label, config in first_seed:
        if found := problems(config, person, start, ask_hub=ask_hub):
            raise InvalidSettingsError(found, origin_of(label))
    check_distinct([Variant(label, graders.pinned(config)) for label, config in first_seed])


def launch(name: str, config: RunConfig, owner: User, start: Checkpoint | None = None) -> Run:
    if found := problems(config, owner, start):
        raise InvalidSettingsError(found, "config")
    return _queue(name, config, owner, start)


@transaction.atomic
def launch_sweep(name: str, variants: Sequence[Variant], owner: User, start: Checkpoint | None = None) -> list[Run]:
    """All of its runs, or none. They share a tag, by which the list finds them again."""
    check_sweep(variants, owner, start)
    runs = [_queue(f"{name[:100]}: {label[-98:]}", config, owner, start) for label, config in variants]
    for run in runs:
        run.tags = [f"sweep-{runs[0].pk}"]
    Run.objects.bulk_update(runs, ["tags"])
    return runs


@transaction.atomic
def _queue(name: str, config: RunConfig, owner: User, start: Checkpoint | None) -> Run:
    """A fork keeps the blocks of its parent."""
    run = lifecycle.queue_run(name, config, owner, start=start)
    Block.objects.bulk_create(
        Block(run=run, source=block.source, task=block.task, owner_id=block.owner_id)
        for block in (start.run.blocks.all() if start else ())
    )
    return run
