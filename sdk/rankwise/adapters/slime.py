"""GAGAR in slime: --custom-reward-post-process-path rankwise.adapters.slime.gagar

The hook replaces slime's normalisation of rewards, so what it returns are the advantages. Options are read from the
key `rankwise` of the file that --custom-config-path names. Importing this module, as slime's rollout manager does when
it starts, also connects slime's curves to the run.
"""

import logging
import math
import secrets
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import ValidationError

from rankwise.adapters import slime_curves
from rankwise.adapters.gagar import Gagar
from rankwise.adapters.slime_samples import (
    Sample,
    SampleGroup,
    SlimeOptions,
    flattened,
    groups_of,
    held_out_groups,
    reward_of,
)
from rankwise.errors import ConfigError, RankwiseError
from rankwise.metrics import means

logger = logging.getLogger("rankwise")

ID_FILE = "rankwise_run_id.txt"  # In the folder of checkpoints.
_PLAIN_ESTIMATORS = ("grpo", "gspo", "cispo")  # They give every token its sample's processed reward.
_CHANGES_ADVANTAGES = {
    "normalize_advantages": "whitens the advantages over the whole batch",
    "use_opd": "adds a teacher's term to the advantages",
    "custom_advantage_function_path": "replaces the advantages",
    "custom_convert_samples_to_train_data_path": "keeps slime from calling the reward hook",
}

Rewards = tuple[list[float], list[float]]  # For each sample, the real reward and what is trained on.


def gagar(args: Namespace, samples: Sequence[Sample]) -> Rewards:
    """For --custom-reward-post-process-path."""
    training = _training(args)
    rewards = _own_rewards(args, samples, training.options) if training.options.shadow else ([], [])
    with training.guarded():
        if training.options.shadow:
            training.shadow(samples, trained_on=rewards[1])
        else:
            rewards = _real_rewards(args, samples), training.advantages(samples)
    return rewards


def log_evaluation(rollout_id: int, args: Namespace, data: Mapping[str, Any], extra_metrics: object) -> bool:
    """For --custom-eval-rollout-log-function-path. It logs the held-out rollouts, and slime then logs its curves."""
    training = _training(args)
    with training.guarded():
        training.log_evaluation(data)
    return False


def log_dropped(args: Namespace, groups: Sequence[Any], data_source: object) -> None:
    """For --rollout-all-samples-process-path. Of these groups, those that the reward hook never gets were dropped."""
    _training(args).drawn = groups


class _Training:
    """The run of one rollout manager. Step n is slime's rollout n - 1, and step 0 is the model before training."""

    def __init__(self, args: Namespace) -> None:
        self.args, self.options = args, _options(args)
        self.drawn: Sequence[Any] = ()  # This step's samples before slime's filter, in nested lists.
        self._gagar: Gagar | None = None
        self._has_sampled = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault fails the run and stops training. In shadow mode it is only reported."""
        try:
            yield
        except Exception as error:
            if not self.options.shadow:
                self.finish(error)
                raise
            logger.exception("Rankwise failed in shadow mode. Training goes on.")
            if self._gagar:
                self._gagar.run.log_text(f"The shadow left out a step: {error}", "warning")

    def advantages(self, samples: Sequence[Sample]) -> list[float]:
        groups = self._sampled(samples)
        ranked = self._started().rank([one.group for one in groups])
        self._started().log_groups(ranked, self._step)
        advantages = [0.0] * len(samples)
        for group, one in zip(groups, ranked, strict=True):
            for places, advantage in zip(group.places, one.advantages, strict=True):
                for place in places:
                    advantages[place] = advantage
        return advantages

    def shadow(self, samples: Sequence[Sample], trained_on: Sequence[float]) -> None:
        groups = self._sampled(samples)
        kept = [[trained_on[places[0]] for places in one.places] for one in groups]
        self._started().shadow([one.group for one in groups], self._step, kept)

    def log_evaluation(self, data: Mapping[str, Any]) -> None:
        adapter = self._started()
        try:
            if groups := held_out_groups(self.args, data, self.options):
                adapter.log_evaluation(groups, self._step)
        except RankwiseError as error:
            adapter.say(f"The rollouts of this evaluation could not be logged. {error}")

    def log(self, metrics: Mapping[str, Any], step_key: str) -> None:
        adapter = self._started()
        self._has_sampled |= step_key != "eval/step"
        self._log_forwarded(adapter)
        adapter.log_metrics(slime_curves.points_of(metrics, step_key), self._step)

    def finish(self, error: Exception | None = None) -> None:
        adapter, self._gagar = self._gagar, None
        if adapter:
            self._log_forwarded(adapter)
            adapter.finish(error)

    @property
    def _step(self) -> int:
        return _rollout_id() + self._has_sampled

    def _sampled(self, samples: Sequence[Sample]) -> list[SampleGroup]:
        """Also logs the dropped groups, and the mean reward of all. slime's own mean counts each branch."""
        adapter, self._has_sampled = self._started(), True
        groups = groups_of(self.args, samples, self.options)
        drawn, self.drawn, kept = flattened(self.drawn), (), {sample.group_index for sample in samples}
        dropped = groups_of(self.args, [one for one in drawn if one.group_index not in kept], self.options)
        adapter.log_dropped([one.group for one in dropped], self._step)
        candidates = [candidate for one in groups + dropped for candidate in one.group.candidates]
        rewards = [float(one.reward) for one in candidates if one.reward is not None]
        adapter.log_metrics(means({"reward/mean": rewards}), self._step)
        return groups

    def _log_forwarded(self, adapter: Gagar) -> None:
        for points, step in slime_curves.forwarded(self.args):
            adapter.log_metrics(points, step)

    def _started(self) -> Gagar:
        """The manager's copy of `args` does not know where a resumed run starts, so its first rollout tells."""
        if self._gagar is None:
            args, first = self.args, _rollout_id()
            conflicts = _conflicts(args)
            if conflicts and not self.options.shadow:
                raise ConfigError(f"slime would not train on GAGAR's advantages. {' '.join(conflicts.values())}")
            self._gagar = Gagar.start(
                self.options,
                id=self.options.id or _run_id(args, is_resumed=first > 0),
                name=args.wandb_group,
                config=vars(args) | {"rankwise": self.options.model_dump(mode="json")},
                trainer="slime",
                steps=args.num_rollout or 0,
                from_step=first,
                any_rank=True,
            )
            if not self.options.shadow:
                self._gagar.say("GAGAR replaces slime's normalisation: nothing is divided by the deviation.", "info")
            elif conflicts:
                self._gagar.say(f"The advantages shown are the processed rewards, before {' and '.join(conflicts)}.")
        return self._gagar


_current: _Training | None = None


def _training(args: Namespace) -> _Training:
    global _current
    _current = _current or _Training(args)
    return _current


def _on_log(args: Namespace, metrics: Mapping[str, Any], step_key: str) -> None:
    training = _training(args)
    with training.guarded():
        training.log(metrics, step_key)


def _on_finish(args: Namespace) -> None:
    if _current:
        with _current.guarded():
            _current.finish()


def _options(args: Namespace) -> SlimeOptions:
    try:
        return SlimeOptions.model_validate(getattr(args, "rankwise", None) or {})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, ['rankwise', *one['loc']]))}: {one['msg']}." for one in error.errors())
        known = ", ".join(SlimeOptions.model_fields)
        raise ConfigError(f"{args.custom_config_path}: {' '.join(problems)} The options are {known}.") from None


def _conflicts(args: Namespace) -> dict[str, str]:
    """The flags that undo GAGAR, each with its fix. Training actors have their own `args`, so none can be set here."""
    if path := args.megatron_config_path:
        args = import_module("slime.utils.arguments").parse_megatron_role_args(args, path, role="actor")
    flags = {f"--{name.replace('_', '-')}": does for name, does in _CHANGES_ADVANTAGES.items() if getattr(args, name)}
    conflicts = {flag: f"Remove {flag}, which {does}." for flag, does in flags.items()}
    if args.advantage_estimator not in _PLAIN_ESTIMATORS:
        flag = f"--advantage-estimator {args.advantage_estimator}"
        conflicts[flag] = f"In place of {flag}, choose one of {', '.join(_PLAIN_ESTIMATORS)}."
    if args.n_samples_per_prompt < 2:
        conflicts["--n-samples-per-prompt 1"] = "Raise --n-samples-per-prompt, since GAGAR compares rollouts."
    return conflicts


def _real_rewards(args: Namespace, samples: Sequence[Sample]) -> list[float]:
    """For slime's curves, which can only add up numbers."""
    return [reward if math.isfinite(reward := reward_of(args, sample)) else 0.0 for sample in samples]


def _own_rewards(args: Namespace, samples: Sequence[Sample], options: SlimeOptions) -> Rewards:
    """From slime's own method, called as if this hook were not there."""
    path = options.own_post_process_path
    hook = import_module("slime.utils.misc").load_function(path) if path else None
    manager = import_module("slime.ray.rollout").RolloutManager.__ray_actor_class__
    rewards: Rewards = manager._post_process_rewards(
        SimpleNamespace(args=args, custom_reward_post_process_func=hook), samples
    )
    return rewards


def _rollout_id() -> int:
    """The hook is not told its step, but the manager notes it for other hooks."""
    try:
        return int(import_module("slime.rollout.sample_hooks")._current_rollout_id)
    except (ImportError, AttributeError):
        raise ConfigError("This slime does not say which rollout it is at. Rankwise works with slime 0.3.1.") from None


def _run_id(args: Namespace, is_resumed: bool) -> str | None:
    """Kept beside the checkpoints. Training that goes on from another folder's checkpoint is a new run."""
    if not args.save:
        return None
    file = Path(args.save, ID_FILE)
    if not (is_resumed and args.load and Path(args.load).resolve() == file.parent.resolve() and file.exists()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(secrets.token_hex(6))
    return file.read_text().strip()


slime_curves.listen("log", _on_log)
slime_curves.listen("finish_tracking", _on_finish)
