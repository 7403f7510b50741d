"""Evaluates a checkpoint as a job. Like a fork, the job gets a copy, so the run may delete its own."""

from dashboard.accounts.models import User
from dashboard.launching import preflight
from dashboard.launching.launch import queue_run
from dashboard.launching.preflight import changes_to_model
from dashboard.metrics import storage
from dashboard.runs.models import Checkpoint, Run
from trainer.config import InvalidSettingsError, RunConfig
from trainer.reporting.metrics import evaluation_figures

DEFAULTS = {"samples": 8, "tasks": 1000}


def starting_config(checkpoint: Checkpoint) -> RunConfig:
    return checkpoint.run.run_config.changed(evaluation=DEFAULTS, warm_start={"steps": 0})


def queue_evaluation(checkpoint: Checkpoint, config: RunConfig, owner: User, name: str = "") -> Run:
    if problems := preflight.problems(config, ask_hub=False) | changes_to_model(checkpoint, config):
        raise InvalidSettingsError(problems, "config")
    sets = ", ".join(config.tasks.held_out or config.tasks.train)
    name = name or f"{checkpoint.run.name} at step {checkpoint.step} on {sets}"
    return queue_run(name, config, owner, "evaluate", start=checkpoint)


def figures_of(job: Run) -> dict[str, float]:
    """Empty until it has finished."""
    values = {key: float(points["value"][-1]) for key, points in storage.read(job).items()}
    return evaluation_figures(values, job.run_config.evaluation.samples)
