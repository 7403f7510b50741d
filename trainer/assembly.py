"""Builds a run's parts from its config. The cheap checks come first, so that a mistake shows before the model loads."""

from functools import partial
from pathlib import Path

import torch

from trainer.agent.chat import Chat
from trainer.agent.offload import Offload
from trainer.agent.rollouts import Agent
from trainer.collector import Collector
from trainer.config import RunConfig
from trainer.control import blocked_tasks
from trainer.errors import InputError
from trainer.grading.choice import open_grader
from trainer.jobs.cases import Caseload
from trainer.jobs.teaching import Teaching
from trainer.learning.learner import Learner
from trainer.loop import Loop
from trainer.policy import Policy, load_policy
from trainer.reporter import Reporter
from trainer.sampling.local import LocalSampler
from trainer.sandbox import open_sandbox
from trainer.tasks.sources import Split, load_split


def assemble(
    config: RunConfig, reporter: Reporter, folder: Path, task_sets: Path | None, checkpoint: Path | None
) -> Loop:
    task_files = [Path(name).expanduser() for name in (*config.tasks.train, *config.tasks.held_out)]
    sandbox = open_sandbox(config.sandbox, private=[folder, *(file.parent for file in task_files)])
    split = load_split(config.tasks, task_sets, reporter.warn)
    demonstrations = [(item.task, shown) for item in split.train for shown in item.task.demonstrations]
    _check_tasks_fit(config, split, has_demonstrations=bool(demonstrations))
    reporter.info(f"{len(split.train)} training tasks and {len(split.held_out)} held-out tasks.")
    if config.grading.rubrics:
        reporter.info(f"{sum(bool(item.task.rubric) for item in split.train)} training tasks have a rubric.")
    if config.warm_start.steps:
        origins = ", ".join(sorted({shown.origin for _, shown in demonstrations}))
        reporter.info(f"The warm start draws on {len(demonstrations)} demonstrations. Their origin: {origins}.")

    grader = open_grader(config) if config.credit.mode != "binary" else None
    learner = _learner(config, checkpoint)
    policy = learner.policy
    config = _within_context(config, policy, reporter)
    chat = Chat(policy.tokenizer, policy.eos_ids, config.agent)
    reporter.info(
        f"{config.model.name} runs on {policy.device.type} in {str(policy.dtype).removeprefix('torch.')}, "
        f"{'with' if policy.shares_prefixes else 'on the plain path, without'} shared prefixes. {chat.syntax.summary}"
    )

    sampler = LocalSampler(policy, config.sampling.temperature)
    agent = Agent(chat, sampler, sandbox, Offload(config.deterministic), config)
    collector = Collector(agent, split, partial(blocked_tasks, folder, reporter.log.attempt))
    return Loop(config, agent, collector, grader, learner, reporter, demonstrations)


def assemble_teaching(config: RunConfig, reporter: Reporter, folder: Path, checkpoint: Path | None) -> Teaching:
    return Teaching(config, Caseload.open(config, folder), _learner(config, checkpoint), reporter)


def _learner(config: RunConfig, checkpoint: Path | None) -> Learner:
    torch.manual_seed(config.seed)
    learner = Learner(load_policy(config.model, checkpoint), config.update, config.sampling.temperature)
    if checkpoint:
        learner.restore_optimizer(checkpoint)
    return learner


def _check_tasks_fit(config: RunConfig, split: Split, has_demonstrations: bool) -> None:
    if config.warm_start.steps and not has_demonstrations:
        raise InputError(
            f"The warm start needs demonstrations, and no training task of {', '.join(config.tasks.train)} has one. "
            "Add some, or set warm_start.steps to 0."
        )
    without_target = [item for item in (*split.train, *split.held_out) if item.task.target is None]
    if config.agent.mode == "single_turn" and without_target:
        raise InputError(
            f'{without_target[0].source}: task {without_target[0].task.id} has no "target" file for a single-turn '
            'answer to replace. Give it one, or set agent.mode to "multi_turn".'
        )


def _within_context(config: RunConfig, policy: Policy, reporter: Reporter) -> RunConfig:
    context = policy.context_length
    if context is None or config.agent.max_tokens <= context:
        return config
    reporter.warn(f"agent.max_tokens is lowered from {config.agent.max_tokens} to the model's context of {context}.")
    return config.model_copy(update={"agent": config.agent.model_copy(update={"max_tokens": context})})
