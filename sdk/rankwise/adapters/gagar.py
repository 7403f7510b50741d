"""What all adapters share: their options, which groups are graded, and what is logged of each step."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, SupportsFloat

from pydantic import Field

from rankwise.candidates import Candidate, group_of
from rankwise.client.opening import init
from rankwise.client.run import Run
from rankwise.errors import GraderFailingError
from rankwise.metrics import ALIASES, credit_metrics, evaluation_metrics, grader_metrics, sampling_metrics
from rankwise.ranking import Ranked, Ranker, TaskLike
from rankwise.records import Group
from rankwise.settings import PASS_REWARD, CreditConfig, GraderConfig, GradingConfig, Section

logger = logging.getLogger("rankwise")

PATIENCE = 32  # After so many groups, a run in which GAGAR has changed nothing is told why.
MAX_STEPS_BEHIND = 8  # A shadow's grader that falls further behind training skips steps.
_ROUNDING = 1e-9
# The trainer reports these curves itself, or runs no control.
_NOT_OURS_TO_MEASURE = {*ALIASES.values(), "hacks/control_share"}

Advantages = Sequence[Sequence[SupportsFloat]]  # For each group, those of its rollouts.


class Options(Section):
    shadow: bool = False
    """Grade and log, but train on the trainer's own advantages."""
    pass_reward: float = PASS_REWARD
    """A rollout has passed if its reward is at least this."""
    grader: str | GraderConfig = "evidence"
    """The evidence grader, or the name of a model at `base_url`. Its key is read from OPENAI_API_KEY."""
    base_url: str | None = Field(None, repr=False, exclude=True)
    """The address of the grader's server. It defaults to OPENAI_BASE_URL."""
    credit: CreditConfig = CreditConfig()
    grading: GradingConfig = GradingConfig()
    name: str | None = None
    """The run's name in the dashboard."""
    id: str | None = None
    """The id of the run to go on with."""

    def open_ranker(self) -> Ranker:
        return Ranker(self.grader, base_url=self.base_url, credit=self.credit, grading=self.grading)


@dataclass(frozen=True)
class TrainerGroup:
    """The rollouts of one prompt, in the order in which the adapter wants their advantages."""

    candidates: Sequence[Candidate]
    name: str = ""  # Of the task. Without it, the prompt names it.
    source: str = ""  # The data set.
    task: TaskLike | None = None  # For the evidence that needs a sandbox.


class Gagar:
    """Lives in one process of a trainer, the one that sees whole groups."""

    def __init__(self, options: Options, run: Run) -> None:
        self.options, self.run = options, run
        self._ranker = options.open_ranker()
        self._seconds = 0.0  # Of grading, since groups were last logged.
        self._sources: set[str] = set()
        self._dropped: dict[int, list[Group]] = {}  # By step, until its other groups are logged.
        self._effect = _Effect()
        self._background = ThreadPoolExecutor(1, "rankwise-shadow")
        self._steps_given = 0
        self._is_abandoned = threading.Event()

    @classmethod
    def start(cls, options: Options, **run: Any) -> "Gagar":
        """Opens the run too. `run` has the arguments of `init` that the trainer knows. The options overrule them."""
        opened = init(**run | options.model_dump(include={"name", "id"}, exclude_none=True))
        try:
            return cls(options, opened)
        except Exception as error:
            opened.finish(error)
            raise

    def rank(self, groups: Sequence[TrainerGroup]) -> list[Ranked]:
        """As in the method, only groups with both passes and failures are graded. The others keep plain advantages."""
        started, records = time.monotonic(), [self._record(group) for group in groups]
        mixed = [index for index, record in enumerate(records) if record.kind == "mixed"]
        verdicts = self._ranker.rank_groups([(records[index], groups[index].task) for index in mixed])
        graded = dict(zip(mixed, verdicts, strict=True))
        self._seconds += time.monotonic() - started
        self._report_failures(verdicts)
        ranked = [graded.get(index) or self._ranker.ungraded(record) for index, record in enumerate(records)]
        self._effect.add(ranked)
        if self._effect.kinds.total() >= PATIENCE:
            self._report_no_effect()
        return ranked

    def log_groups(self, groups: Sequence[Ranked], step: int, trained_on: Advantages | None = None) -> None:
        """Takes all the groups of a step. In shadow mode, `trained_on` has the trainer's own advantages."""
        for index, ranked in enumerate(groups):
            kept = None if trained_on is None else trained_on[index]
            self.run.log_group(ranked, step=step, source=ranked.group.source, trained_on=kept)
        drawn = [ranked.group for ranked in groups] + self._dropped.pop(step, [])
        self._sources |= {group.source for group in drawn}
        sampled = sampling_metrics(drawn, self._sources)
        if not any(rollout.patch for ranked in groups for rollout in ranked.group.passers):
            sampled.pop("length/patch_lines_mean", None)
        if "reward/mean" in sampled:  # Another trainer's reward need not be its pass rate.
            sampled["reward/pass_rate"] = sampled["reward/mean"]
        values = {key: value for key, value in sampled.items() if key not in _NOT_OURS_TO_MEASURE}
        credit = credit_metrics([ranked.credit for ranked in groups if ranked.verdict])
        if self.options.shadow:
            credit = {key.replace("credit/", "shadow/"): value for key, value in credit.items()}
        self.run.log(values | credit | grader_metrics(groups) | {"time/grading": self._seconds}, step)
        self._seconds = 0.0

    def shadow(self, groups: Sequence[TrainerGroup], step: int, trained_on: Advantages) -> None:
        """`rank` and `log_groups` in the background. It returns at once, and a fault is only logged."""
        self._steps_given += 1
        self._background.submit(self._shadow, groups, step, trained_on, self._steps_given)

    def log_dropped(self, groups: Sequence[TrainerGroup], step: int) -> None:
        """Groups that the trainer filtered out. Logged before the step's others, they count in its pass rates."""
        for record in map(self._record, groups):
            self.run.log_group(self._ranker.ungraded(record), step=step, source=record.source, use="dropped")
            self._dropped.setdefault(step, []).append(record)

    def log_evaluation(self, groups: Sequence[TrainerGroup], step: int) -> None:
        """Takes all the groups of an evaluation. They are held out, so no grader sees them."""
        records = [self._record(group) for group in groups]
        for record in records:
            self.run.log_group(self._ranker.ungraded(record), step=step, source=record.source, use="evaluation")
        self.run.log(evaluation_metrics(records), step)

    def log_metrics(self, values: Mapping[str, Any], step: int) -> None:
        """The trainer's own curves. Those that the standard charts show are also copied to their names."""
        self.run.log({**values, **{ALIASES[key]: value for key, value in values.items() if key in ALIASES}}, step)

    def say(self, message: str, level: Literal["info", "warning", "error"] = "warning") -> None:
        """Tells the user, in the terminal and in the run's log."""
        getattr(logger, level)("Rankwise: %s", message)
        self.run.log_text(message, level)

    def finish(self, error: BaseException | None = None) -> None:
        """Waits for a shadow's grader. After an error, the steps that it has not begun are logged ungraded."""
        if error:
            self._is_abandoned.set()
        try:
            self._background.shutdown()
            self._report_no_effect()
        finally:
            self._is_abandoned.set()
            self._ranker.close()
            self.run.finish(error)

    def _shadow(self, groups: Sequence[TrainerGroup], step: int, trained_on: Advantages, number: int) -> None:
        try:
            if self._is_abandoned.is_set() or self._steps_given - number > MAX_STEPS_BEHIND:
                self.say(f"The groups of step {step} are not graded, because the grader is behind training.")
                ranked = [self._ranker.ungraded(self._record(group)) for group in groups]
            else:
                ranked = self.rank(groups)
            self.log_groups(ranked, step, trained_on)
        except Exception as error:
            self.say(f"The groups of step {step} could not be logged. {error}", "error")

    def _record(self, group: TrainerGroup) -> Group:
        candidates = [
            one
            if one.passed is not None or one.reward is None
            else replace(one, passed=float(one.reward) >= self.options.pass_reward)
            for one in group.candidates
        ]
        return group_of(candidates, task=group.name, source=group.source)

    def _report_failures(self, groups: Sequence[Ranked]) -> None:
        """A grader that cannot work stops training, which would otherwise go on without it. A shadow never does."""
        if not (failures := [ranked.verdict for ranked in groups if ranked.verdict and ranked.error]):
            return
        lasting = next((verdict for verdict in failures if verdict.fault == "lasting"), None)
        if lasting and not self.options.shadow:
            raise GraderFailingError(f"The grader cannot work. {lasting.error}")
        self.say(f"{len(failures)} of {len(groups)} graded groups keep plain advantages. {failures[0].error}")

    def _report_no_effect(self) -> None:
        if not self._effect.is_reported and (cause := self._effect.why_none(self.options.pass_reward)):
            self._effect.is_reported = True
            self.say(f"GAGAR has changed no advantage in {self._effect.kinds.total()} groups. {cause}")


class _Effect:
    """Whether GAGAR has changed anything yet. A wrong idea of a pass or a patch would otherwise go unseen."""

    def __init__(self) -> None:
        self.kinds = Counter[str]()
        self.is_reported = False
        self._has_moved = False
        self._lowest, self._highest = float("inf"), float("-inf")
        self._note = ""

    def add(self, groups: Sequence[Ranked]) -> None:
        for ranked in groups:
            self.kinds[ranked.group.kind] += 1
            self._has_moved |= ranked.credit.moved > _ROUNDING
            self._note = ranked.error or ranked.note or self._note
            for rollout in ranked.group.scorable:
                self._lowest, self._highest = min(self._lowest, rollout.reward), max(self._highest, rollout.reward)

    def why_none(self, pass_reward: float) -> str:
        if self._has_moved or not self.kinds:
            return ""
        if self.kinds["mixed"]:
            return f"The grader told no passers apart. {self._note}".strip()
        if self.kinds["all_pass"] and self.kinds["all_fail"]:
            return "It needs groups with both passes and failures, and there was none."
        if not self.kinds["all_pass"] and not self.kinds["all_fail"]:
            return "No rollout had a reward."
        return (
            f"{'Every' if self.kinds['all_pass'] else 'No'} rollout passed. Rewards ran from {self._lowest:g} to "
            f"{self._highest:g}, and pass_reward is {pass_reward:g}. Check that this is what counts as a pass."
        )
