"""What to try against each cause, with the setting that does it and the value that the run has now."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from dashboard.graders import catalog as graders
from dashboard.metrics import storage
from dashboard.runs.models import Run
from dashboard.tasksets.models import TaskSet
from rankwise.records import Verdict
from trainer.config import RunConfig
from trainer.credit import method_named

# Another trainer names itself, or is known by a metric that it logs. It has these names for our settings.
_VERL = {
    "agent.max_turn_tokens": "data.max_response_length",
    "sampling.group_size": "actor_rollout_ref.rollout.n",
    "sampling.temperature": "actor_rollout_ref.rollout.temperature",
}
_TRL = {
    "agent.max_turn_tokens": "max_completion_length",
    "sampling.group_size": "num_generations",
    "sampling.temperature": "temperature",
}
_SLIME = {
    "agent.max_turn_tokens": "rollout_max_response_len",
    "sampling.group_size": "n_samples_per_prompt",
    "sampling.temperature": "rollout_temperature",
}
_BY_NAME = {"verl": _VERL, "trl": _TRL, "slime": _SLIME}
_BY_METRIC = {"response_length/mean": _VERL, "completions/mean_length": _TRL, "completion_length": _TRL}
_OUR_METRIC = "groups/mixed"
_NUMBER = re.compile(r"(0|[1-9][0-9]{0,8})(\.[0-9]+)?")

_RAISES = {
    "max_turn_tokens": "Allow longer replies.",
    "max_tokens": "Allow a longer conversation.",
    "max_turns": "Allow more turns.",
    "max_seconds": "Allow more time.",
}


@dataclass(frozen=True)
class Advice:
    text: str
    setting: str | None  # None if the run's trainer is unknown.
    value: str | None  # As TOML. None if another trainer feeds the run and did not say.
    suggestion: str | None


_MEND = Advice("Mend that fault. The run's log may say more.", None, None, None)


class Adviser:
    def __init__(self, run: Run) -> None:
        self._run = run

    def cut_off(self, counts: Mapping[str, float]) -> Iterator[Advice]:
        for limit in sorted(_RAISES, key=lambda limit: -counts[limit]):
            if counts[limit] >= counts["cut"] / 4:
                yield self._double(_RAISES[limit], f"agent.{limit}")
        agent = self._config and self._config.agent
        is_tight = agent and 4 * agent.max_turn_tokens > agent.max_tokens
        if is_tight and counts["max_turn_tokens"] >= counts["cut"] / 4 > counts["max_tokens"]:
            yield self._double("Make room for them in the conversation.", "agent.max_tokens")
        if counts["thinking"] >= counts["cut"] / 4:
            yield from self._ours("They are cut off while reasoning, so turn that off.", "agent.thinking", "off")

    def malformed(self, counts: Mapping[str, float]) -> Iterator[Advice]:
        is_multi_turn = self._value("agent.mode") != "single_turn"
        if is_multi_turn and not counts["plain_text"]:
            yield from self._ours("Let the model call tools in plain text.", "agent.tool_syntax", "text")
        if is_multi_turn and self._value("agent.tool_syntax") == "text":
            yield from self._ours(
                "Use the model's own way of calling tools, if it has one.", "agent.tool_syntax", "auto"
            )
        yield from self._warm_start("Teach the format first, from demonstrations.")
        if is_multi_turn:
            yield from self._ours("Give faulty turns no credit.", "penalties.segments", True)
            if not (self._config and self._config.agent.harnesses):
                yield from self._ours("For tasks of one file, do without tools.", "agent.mode", "single_turn")
        else:
            yield self._advice("Take a model that follows instructions better.", "model.name")

    def nothing_passes(self) -> Iterator[Advice]:
        yield self._advice("Add easier tasks.", "tasks.train")
        yield self._advice("Take a stronger model.", "model.name")
        yield from self._warm_start("Imitate demonstrations first.")
        yield from self._larger_groups()

    def everything_passes(self) -> Iterator[Advice]:
        yield self._advice("Add harder tasks.", "tasks.train")
        if not self._config or method_named(self._config.credit.mode).needs_verdict:
            yield from self._ours("Score passers against rubrics, so that they still differ.", "grading.rubrics", True)
        yield from self.no_contrast()

    def no_contrast(self) -> Iterator[Advice]:
        yield from self._more_variety()
        yield from self._larger_groups()

    def broken(self, is_prompt_too_long: bool) -> Iterator[Advice]:
        if is_prompt_too_long:
            yield self._double("Make room for the prompt.", "agent.max_tokens")
        else:
            yield _MEND

    def ties(self, are_identical: bool, verdict: Verdict | None) -> Iterator[Advice]:
        if are_identical:
            yield from self._more_variety()
            yield self._advice("Add tasks that can be solved in more than one way.", "tasks.train")
        elif self._value("grader.kind") == "agentic" or (verdict and verdict.transcripts):
            yield self._advice("Tell the grader what sets a good patch apart.", "grader.guidance")
            yield self._advice("Give it a stronger model.", "grader.model")
        else:
            yield self._advice("Let a model rank the patches.", "grader.kind", "agentic")

    def unseen(self) -> Iterator[Advice]:
        yield Advice("Give each Candidate its patch or its completion.", None, None, None)

    def fallbacks(self, verdict: Verdict | None) -> Iterator[Advice]:
        ending = verdict.transcripts[-1].stop_reason if verdict and verdict.transcripts else None
        if self._value("grader.kind") == "evidence":
            yield _MEND
            yield self._advice("Or let a model rank the patches.", "grader.kind", "agentic")
        elif not self._config and verdict and verdict.fault:
            yield Advice("Check that the grader's server answers, and takes its key.", None, None, None)
        elif not self._config and verdict and not ending:
            yield _MEND
        elif ending == "token_limit":
            yield self._double("Allow the grader longer replies.", "grader.max_turn_tokens")
            yield self._double("Allow it a longer conversation.", "grader.max_tokens")
        elif ending == "time_limit":
            yield self._double("Allow the grader more time.", "grader.max_seconds")
        elif ending == "turn_limit":
            yield self._double("Allow the grader more turns.", "grader.max_turns")
            yield from self._ours("Let it call tools in plain text.", "grader.tool_syntax", "text")
        elif ending != "submitted" and self._value("grader.endpoint"):
            yield self._advice("Test the grader's endpoint, under Graders.", "grader.endpoint")
            yield self._double("If it is slow, wait longer for it.", "grading.request_seconds")
        else:
            yield self._advice("Give the grader a stronger model.", "grader.model")

    def _more_variety(self) -> Iterator[Advice]:
        if (now := self._value("sampling.temperature")) is None or now < 1.2:
            yield self._advice("Sample with more variety.", "sampling.temperature", 1.0 if now and now < 1 else 1.2)

    def _larger_groups(self) -> Iterator[Advice]:
        if (self._value("sampling.group_size") or 0) <= 64:
            yield self._double("Give each task more tries.", "sampling.group_size")

    def _warm_start(self, text: str) -> Iterator[Advice]:
        """Not where it would be refused, since no training set has a demonstration."""
        train = set(self._config.tasks.train) if self._config else set()
        if not train or TaskSet.objects.filter(name__in=train, has_demonstrations=False).count() < len(train):
            yield self._advice(text, "warm_start.steps", max(20, 2 * (self._value("warm_start.steps") or 0)))

    def _double(self, text: str, setting: str) -> Advice:
        return self._advice(text, setting, 2 * (self._value(setting) or 0))

    def _ours(self, text: str, setting: str, suggestion: object) -> Iterator[Advice]:
        """Advises a setting that only Rankwise has, unless the run has that value already."""
        if (advice := self._advice(text, setting, suggestion)).setting and self._value(setting) != suggestion:
            yield advice

    def _advice(self, text: str, setting: str, suggestion: object = None) -> Advice:
        name = setting if self._config or self._names is None else self._names.get(setting)
        if (value := self._value(setting)) is None and not self._config:
            return Advice(text, name, None, None)
        return Advice(text, name, _toml(value), None if suggestion is None else _toml(suggestion))

    def _value(self, setting: str) -> Any:
        if self._config:
            return reduce(getattr, setting.split("."), self._config)
        name = self._names and self._names.get(setting)
        found = [text for key, text in self._run.trainer_settings.items() if f".{key}".endswith(f".{name}")]
        return json.loads(found[0]) if name and len(found) == 1 and _NUMBER.fullmatch(found[0]) else None

    @cached_property
    def _config(self) -> RunConfig | None:
        return None if self._run.is_fed else graders.resolved(self._run.run_config)

    @cached_property
    def _names(self) -> Mapping[str, str] | None:
        """What a fed run's trainer calls our settings. None if that is Rankwise itself."""
        if names := _BY_NAME.get(self._run.trainer.lower()):
            return names
        keys = {key.removeprefix("train/") for key in storage.keys(self._run)}
        is_ours = _OUR_METRIC in keys and not self._run.client_id
        return None if is_ours else next((_BY_METRIC[key] for key in _BY_METRIC if key in keys), {})


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
