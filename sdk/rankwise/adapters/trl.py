"""GAGAR and the dashboard for TRL's `GRPOTrainer`, or any subclass of it.

    trainer = GRPOTrainer(...)
    use_gagar(trainer)
    trainer.train()

TRL scores each batch as it always does, so its reward curves show the real rewards. Its advantages are then replaced.
The hooks are set on the one trainer, outside whatever its class overrides.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar, cast

import trl
from accelerate.utils import gather_object
from pydantic import ValidationError
from transformers import TrainerCallback
from transformers.integrations.integration_utils import rewrite_logs
from trl import GRPOTrainer
from trl.trainer import utils as trl_utils

from rankwise.adapters.gagar import Gagar, Options, TrainerGroup, logger
from rankwise.adapters.trl_rollouts import Getter, RolloutReader, TrlRollout, pass_rule, without_media
from rankwise.candidates import Candidate
from rankwise.errors import ConfigError, TrainingError
from rankwise.ranking import Ranked

__all__ = ["TrlRollout", "use_gagar"]

Result = TypeVar("Result")
Batch = dict[str, Any]

_STATE_KEY = "Rankwise"  # Where a checkpoint's trainer_state.json names its run.
_TOLERANCE = 1e-4  # Of TRL's 32-bit arithmetic, as a share of a group's largest reward.
_NO_TASK = TrainerGroup(())
# Where TRL keeps credentials out of its own table of completions, they stay out of the dashboard too.
_redacted = getattr(trl_utils, "redact_secrets", lambda value: value)


def use_gagar(
    trainer: GRPOTrainer,
    *,
    passed: Getter | None = None,
    patch: Getter | None = None,
    task: Getter | None = None,
    task_name: Getter | None = None,
    source: Getter | None = None,
    **options: Any,
) -> None:
    """Makes the trainer train with GAGAR and log to the dashboard. Call it in every process, before `train()`.

    Each of the first five options is a name, or a function of a `TrlRollout`.

    passed: The reward function that must reach `pass_reward`. It is needed if there are several.
    patch: The column with the rollout's unified diff. Without it, the grader reads the code in the last reply.
    task: The column with the task, in any format that Rankwise reads, for the evidence that needs a sandbox.
    task_name: The column that names the task. It defaults to instance_id or task_id, or else to the prompt.
    source: The column that names the task's set.
    options: Those of `rankwise.adapters.gagar.Options`, such as shadow, pass_reward, grader and name.
    """
    _check_trainer(trainer)
    settings = _options_of(options)
    rule = pass_rule(passed, trainer.reward_func_names)
    _on_main(trainer, lambda: settings.open_ranker().close())  # So that a wrong grader is refused before training.
    notice = "" if settings.shadow else _keep_the_sum(trainer)
    reader = RolloutReader(rule, settings.pass_reward, patch, task, task_name, source)
    _Hooks(trainer, settings, reader, notice).install()


@dataclass(frozen=True)
class _Scored:
    """One rollout, as it travels to the main process."""

    candidate: Candidate
    advantage: float  # TRL's own.
    group: TrainerGroup  # Without candidates. Only a group's first rollout has the task, which may be large.


@dataclass
class _Step:
    """What was sampled during one update of the weights: several batches, one, or none."""

    started: float = field(default_factory=time.monotonic)
    sampling: float = 0  # In seconds.
    grading: float = 0
    ranked: list[Ranked] = field(default_factory=list)
    shadowed: list[TrainerGroup] = field(default_factory=list)
    trained_on: list[list[float]] = field(default_factory=list)

    def log(self, gagar: Gagar, step: int) -> None:
        updating = time.monotonic() - self.started - self.sampling - self.grading
        gagar.log_metrics({"time/sampling": self.sampling, "time/updating": updating}, step)
        if self.ranked:
            gagar.log_groups(self.ranked, step)
        if self.shadowed:
            gagar.shadow(self.shadowed, step, self.trained_on)


class _Hooks(TrainerCallback):
    """Runs in every process. Only the main one has a `Gagar`, and only during `train()` and `evaluate()`."""

    def __init__(self, trainer: GRPOTrainer, options: Options, reader: RolloutReader, notice: str) -> None:
        self._trainer, self._options, self._reader, self._notice = trainer, options, reader, notice
        self._gagar: Gagar | None = None
        self._run_id: str | None = None
        self._has_trained = self._is_training = self._is_evaluating = False
        self._last_scoring: tuple[Any, ...] = ()
        self._held_out: list[TrainerGroup] = []
        self._step = _Step()

    def install(self) -> None:
        hooks: dict[str, Callable[..., Any]] = {
            "train": self._train,
            "evaluate": self._evaluate,
            "_calculate_rewards": self._calculate_rewards,
            "_generate_and_score_completions": self._generate_and_score,
        }
        for name, hook in hooks.items():
            setattr(self._trainer, name, _around(getattr(self._trainer, name), hook))
        self._trainer.add_callback(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A checkpoint continues its run, unless it starts a branch in another folder or mode."""
        place = {"output_dir": str(Path(args.output_dir).resolve()), "shadow": self._options.shadow}
        saved = state.stateful_callbacks.get(_STATE_KEY, {})
        if saved.get("place") == place:
            self._run_id = saved["run"]
        elif self._has_trained or state.global_step:
            self._run_id = None
        self._has_trained = False
        with self._guard():
            self._close()  # TRL starts again if it runs out of memory with auto_find_batch_size.
            _on_main(self._trainer, lambda: self._open(from_step=state.global_step))
        if self._gagar:
            state.stateful_callbacks[_STATE_KEY] = {"run": self._run_id, "place": place}
            if self._notice:
                self._gagar.say(self._notice)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step = _Step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """The groups get the step in which they were first trained on, as TRL's curves of their rewards do."""
        if self._gagar:
            with self._guard():
                self._step.log(self._gagar, state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._gagar:
            with self._guard():
                logs = rewrite_logs(given["logs"])
                values = {key: value for key, value in logs.items() if isinstance(value, int | float)}
                divergence = {"policy/kl": values["train/kl"]} if "train/kl" in values else {}
                self._gagar.log_metrics(values | divergence, state.global_step)

    def _train(self, train: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        self._is_training = True
        try:
            with self._closing():
                return train(*args, **kwargs)
        finally:
            self._is_training, self._has_trained = False, True

    def _evaluate(self, evaluate: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        """Outside `train()`, an evaluation joins the run before it, or else the one that follows."""
        if self._is_evaluating:  # With several sets, `evaluate` calls itself for each.
            return evaluate(*args, **kwargs)
        with ExitStack() as stack:
            if not self._is_training:
                stack.enter_context(self._closing())
                with self._guard():
                    _on_main(self._trainer, lambda: self._open(from_step=None))
            self._is_evaluating, self._held_out = True, []
            try:
                result = evaluate(*args, **kwargs)
            finally:
                self._is_evaluating = False
            if self._gagar:
                with self._guard():
                    self._gagar.log_evaluation(self._held_out, self._trainer.state.global_step)
            return result

    def _calculate_rewards(
        self, calculate: Callable[..., Result], inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Result:
        rewards = calculate(inputs, prompts, completions, completion_ids_list)
        self._last_scoring = (inputs, prompts, completions, completion_ids_list, rewards)
        return rewards

    def _generate_and_score(self, generate: Callable[..., Batch], *args: Any, **kwargs: Any) -> Batch:
        started = time.monotonic()
        batch = generate(*args, **kwargs)
        sampled = time.monotonic()
        if self._is_evaluating:
            with self._guard():
                self._held_out += self._gather(batch, self._trainer.num_generations_eval)[0]
        elif self._is_training and self._trainer.model.training:
            with self._guard():
                self._take(batch)
            self._step.sampling += sampled - started
            self._step.grading += time.monotonic() - sampled
        return batch

    def _take(self, batch: Batch) -> None:
        groups, own = self._gather(batch, self._trainer.num_generations)
        if self._options.shadow:
            self._step.shadowed += groups
            self._step.trained_on += own
            return
        advantages = _on_main(self._trainer, lambda: self._rank(groups, own))
        batch["advantages"] = batch["advantages"].new_tensor(advantages[self._own_slice(len(batch["advantages"]))])
        table = self._trainer._logs["advantages"]
        for back in range(1, min(len(table), len(advantages)) + 1):
            table[-back] = advantages[-back]

    def _rank(self, groups: Sequence[TrainerGroup], own: Sequence[Sequence[float]]) -> list[float]:
        assert self._gagar
        if not all(map(_is_plain, groups, own)):
            raise _own_advantages(self._trainer)
        ranked = self._gagar.rank(groups)
        self._step.ranked += ranked
        return [advantage for group in ranked for advantage in group.advantages]

    def _gather(self, batch: Batch, size: int) -> tuple[list[TrainerGroup], list[list[float]]]:
        """The whole groups of all processes, with TRL's advantages. A group may lie across processes."""
        scored = [one for part in _in_all(lambda: self._read(batch, size)) for one in part]
        chunks = [scored[start : start + size] for start in range(0, len(scored), size)]
        groups = [replace(chunk[0].group, candidates=[one.candidate for one in chunk]) for chunk in chunks]
        return groups, [[one.advantage for one in chunk] for chunk in chunks]

    def _read(self, batch: Batch, size: int) -> list[_Scored]:
        trainer, reader = self._trainer, self._reader
        scoring, self._last_scoring = self._last_scoring, ()
        if not scoring or len(scoring[0]) != len(batch["advantages"]):
            raise ConfigError(f"{type(trainer).__name__} does not train on the rollouts that it last scored.")
        rows, prompts, completions, token_ids, all_rewards = scoring
        own = self._own_slice(len(rows))
        rewards, weights = _decimals(all_rewards[own]), _decimals(trainer.reward_weights)
        advantages, ends = self._advantages_in(batch), _end_tokens(trainer)
        scored = []
        for index, ids in enumerate(token_ids):
            values = [None if math.isnan(value) else value for value in rewards[index]]
            parts = [weight * value for weight, value in zip(weights, values, strict=True) if value is not None]
            by_name = dict(zip(trainer.reward_func_names, values, strict=True))
            environment = trainer.environments[index] if trainer.environments else None
            rollout = TrlRollout(rows[index], prompts[index], completions[index], by_name, environment)
            is_truncated = ids[-1] not in ends
            # Credit that moved to or from a rollout that is masked out of the loss would not be kept.
            can_pass = bool(parts) and not (is_truncated and trainer.mask_truncated_completions)
            generated = int(batch["tool_mask"][index, : len(ids)].sum()) if "tool_mask" in batch else 0
            candidate = Candidate(
                sum(parts) if parts else None,
                _redacted(reader.patch_of(rollout)),
                passed=can_pass and reader.has_passed(rollout),
                prompt=_redacted(without_media(rollout.prompt)),
                completion=_redacted(without_media(rollout.completion)),
                tokens=generated or len(ids),
                truncated=is_truncated,
            )
            is_first = (own.start + index) % size == 0
            scored.append(_Scored(candidate, advantages[index], reader.task_of(rollout) if is_first else _NO_TASK))
        return scored

    def _advantages_in(self, batch: Batch) -> list[float]:
        """A subclass may give each token its own. A shadow then logs their mean."""
        advantages, mask = batch["advantages"], batch["completion_mask"]
        if advantages.dim() > 1:
            if not (self._options.shadow or self._is_evaluating):
                raise _own_advantages(self._trainer)
            advantages = (advantages * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)
        return list(advantages.tolist())

    def _own_slice(self, count: int) -> slice:
        start = self._trainer.accelerator.process_index * count
        return slice(start, start + count)

    def _open(self, from_step: int | None) -> None:
        args = self._trainer.args
        self._gagar = Gagar.start(
            self._options,
            name=None if self._run_id else args.run_name or Path(args.output_dir).resolve().name,
            id=self._run_id,
            config=_config_of(self._trainer, self._options),
            trainer="trl",
            steps=self._trainer.state.max_steps,
            from_step=from_step,
            any_rank=True,
        )
        self._run_id = self._gagar.run.id

    def _close(self, error: BaseException | None = None) -> None:
        gagar, self._gagar = self._gagar, None
        if gagar:
            with self._guard():
                gagar.finish(error)

    @contextmanager
    def _closing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._close(error)
            raise
        self._close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """No fault of a shadow's reaches training."""
        try:
            yield
        except Exception as error:
            if not self._options.shadow:
                raise
            message = f"Training goes on, but something was not logged. {type(error).__name__}: {error}"
            if self._gagar:
                self._gagar.say(message, "error")
            elif self._trainer.accelerator.is_main_process:
                logger.error("Rankwise: %s", message)


def _around(method: Callable[..., Result], hook: Callable[..., Result]) -> Callable[..., Result]:
    return wraps(method)(partial(hook, method))


def _in_all(work: Callable[[], Result]) -> list[Result]:
    """Each process's result. If one of them fails, all raise, so that none waits for it."""
    try:
        result = work()
    except Exception as error:
        gather_object([(None, f"{type(error).__name__}: {error}")])
        raise
    results, faults = zip(*gather_object([(result, "")]), strict=True)
    for index, fault in enumerate(faults):
        if fault:
            raise TrainingError(f"Process {index} failed. {fault}")
    return list(results)


def _on_main(trainer: GRPOTrainer, work: Callable[[], Result]) -> Result:
    """Every process gets the main one's result, or its fault."""
    return cast(Result, _in_all(lambda: work() if trainer.accelerator.is_main_process else None)[0])


def _check_trainer(trainer: object) -> None:
    if not isinstance(trainer, GRPOTrainer):
        given = f"the class {trainer.__name__}" if isinstance(trainer, type) else type(trainer).__name__
        raise ConfigError(f"use_gagar takes an instance of TRL's GRPOTrainer or of a subclass, and cannot use {given}.")
    if int(trl.__version__.partition(".")[0]) < 1:
        raise ConfigError(f"use_gagar needs TRL 1.0 or later, and this is {trl.__version__}. Upgrade it.")
    if any(isinstance(callback, _Hooks) for callback in trainer.callback_handler.callbacks):
        raise ConfigError("use_gagar has already been called on this trainer. Call it once, with all of its options.")


def _options_of(options: dict[str, Any]) -> Options:
    try:
        return Options(**options)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        known = ", ".join([*(use_gagar.__kwdefaults__ or ()), *Options.model_fields])
        raise ConfigError(f"use_gagar: {problems}. Its options are {known}.") from None


def _keep_the_sum(trainer: GRPOTrainer) -> str:
    """Returns what the user must be told."""
    if trainer.multi_objective_aggregation != "sum_then_normalize":
        raise ConfigError(
            f'multi_objective_aggregation="{trainer.multi_objective_aggregation}" divides by the deviation, as GAGAR '
            'must not. Set it to "sum_then_normalize" and balance the rewards with reward_weights, or pass shadow=True.'
        )
    was, trainer.scale_rewards, trainer.args.scale_rewards = trainer.scale_rewards, "none", "none"
    if was == "none":
        return ""
    return f'scale_rewards is now "none" in place of "{was}", because GAGAR does not divide by the deviation.'


def _is_plain(group: TrainerGroup, advantages: Sequence[float]) -> bool:
    """A group with an unscorable rollout is not judged, since early releases of TRL count that as a reward of 0."""
    rewards = [math.nan if one.reward is None else float(one.reward) for one in group.candidates]
    if not all(map(math.isfinite, rewards)):
        return True
    mean, slack = fmean(rewards), _TOLERANCE * max(1, *map(abs, rewards))
    return all(abs(reward - mean - advantage) <= slack for reward, advantage in zip(rewards, advantages, strict=True))


def _own_advantages(trainer: GRPOTrainer) -> ConfigError:
    return ConfigError(
        f"{type(trainer).__name__}'s advantages are not its rewards minus their group's mean, and GAGAR would "
        "overwrite them. Shape the rewards in place of the advantages, or pass shadow=True."
    )


def _decimals(tensor: Any) -> Any:
    """The numbers as a reward function wrote them. In TRL's 32 bits, 0.7 is a little less than 0.7."""
    return tensor.detach().float().cpu().numpy().astype(str).astype(float).tolist()


def _end_tokens(trainer: GRPOTrainer) -> set[int]:
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    return {*getattr(trainer, "eos_token_ids", ()), tokenizer.eos_token_id, tokenizer.pad_token_id}


def _config_of(trainer: GRPOTrainer, options: Options) -> dict[str, Any]:
    return {
        "model": {"name": trainer.model.config.name_or_path},
        "trl_version": trl.__version__,
        "trl": trainer.args,  # The client leaves out its secrets.
        "rankwise": options.model_dump(mode="json", exclude={"name", "id"}),
    }
