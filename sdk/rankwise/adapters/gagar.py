"""What all adapters share: their options, which groups are graded, and what is logged of each step."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

from pydantic import Field

from rankwise.candidates import Candidate, group_of
from rankwise.client.run import Run, init
from rankwise.errors import GraderFailingError
from rankwise.metrics import ALIASES, credit_metrics, grader_metrics
from rankwise.ranking import Ranked, Ranker, TaskLike
from rankwise.records import Group
from rankwise.settings import PASS_REWARD, CreditConfig, GraderConfig, GradingConfig, Section

logger = logging.getLogger("rankwise")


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
        self._ranker = Ranker(options.grader, base_url=options.base_url, credit=options.credit, grading=options.grading)
        self._seconds = 0.0

    @classmethod
    def start(cls, options: Options, **run: Any) -> "Gagar":
        """Opens the run too. `run` has the arguments of `init` that the trainer knows. The options overrule them."""
        return cls(options, init(**run | options.model_dump(include={"name", "id"}, exclude_none=True)))

    def rank(self, groups: Sequence[TrainerGroup]) -> list[Ranked]:
        """As in the method, only groups with both passes and failures are graded. The others keep plain advantages."""
        started, records = time.monotonic(), [self._record(group) for group in groups]
        mixed = [index for index, record in enumerate(records) if record.kind == "mixed"]
        verdicts = self._ranker.rank_groups([(records[index], groups[index].task) for index in mixed])
        graded = dict(zip(mixed, verdicts, strict=True))
        self._seconds = time.monotonic() - started
        self._report_failures(verdicts)
        return [graded.get(index) or self._ranker.ungraded(record) for index, record in enumerate(records)]

    def log_groups(
        self, groups: Sequence[Ranked], step: int, trained_on: Sequence[Sequence[SupportsFloat]] | None = None
    ) -> None:
        """In shadow mode, `trained_on` has the trainer's own advantages for each group."""
        for index, ranked in enumerate(groups):
            kept = None if trained_on is None else trained_on[index]
            self.run.log_group(ranked, step=step, source=ranked.group.source, trained_on=kept)
        values = credit_metrics([ranked.credit for ranked in groups if ranked.verdict])
        if self.options.shadow:
            values = {key.replace("credit/", "shadow/"): value for key, value in values.items()}
        self.run.log(values | grader_metrics(groups) | {"time/grading": self._seconds}, step)

    def log_metrics(self, values: Mapping[str, Any], step: int) -> None:
        """The trainer's own curves. Those that the standard charts show are also copied to their names."""
        self.run.log({**values, **{ALIASES[key]: value for key, value in values.items() if key in ALIASES}}, step)

    def finish(self, error: BaseException | None = None) -> None:
        self._ranker.close()
        self.run.finish(error)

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
        message = f"{len(failures)} of {len(groups)} graded groups keep plain advantages. {failures[0].error}"
        logger.warning(message)
        self.run.log_text(message, "warning")
