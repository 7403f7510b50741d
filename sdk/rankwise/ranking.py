"""Ranks the passers of a group and gives every rollout its advantage, for a caller that has only rewards and text."""

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from statistics import fmean
from typing import Any, Self, TypeVar

from rankwise.candidates import Candidate, group_of
from rankwise.credit.assignment import credit_by
from rankwise.credit.method import GAGAR
from rankwise.endpoints import KEY_VARIABLE, URL_VARIABLE, Address
from rankwise.errors import ConfigError, GraderFailingError
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.protocol import Grader
from rankwise.records import Finding, Graded, Group, Share, Task
from rankwise.settings import CreditConfig, GraderConfig, GradingConfig

logger = logging.getLogger("rankwise")

TaskLike = Task | Mapping[str, Any]  # A task, or its row in any format that Rankwise reads.
Result = TypeVar("Result")


class Ranked(Graded):
    """A graded group. Every list is in the order in which the candidates were given."""

    @property
    def advantages(self) -> list[float]:
        """They sum to 0. A candidate without a reward gets 0."""
        return [share.advantage if share else 0.0 for share in self._shares]

    @property
    def ranks(self) -> list[int | None]:
        """1 is best, and ties share a rank. Only a passer has one."""
        return [share.rank if share else None for share in self._shares]

    @property
    def findings(self) -> list[tuple[Finding, ...]]:
        assessments = self.verdict.assessments if self.verdict else {}
        return [assessments[one.id].findings if one.id in assessments else () for one in self.group.rollouts]

    @property
    def rewards(self) -> list[float]:
        """For a trainer that only subtracts the group's mean: they give these advantages, and keep the mean reward."""
        mean = fmean([one.reward for one in self.group.scorable] or [0])
        return [advantage + mean for advantage in self.advantages]

    @property
    def note(self) -> str:
        """What the grader could not check, and why."""
        return self.verdict.note if self.verdict else ""

    @property
    def error(self) -> str:
        """Why the grader gave no usable verdict. The advantages are then the rewards minus their mean."""
        return self.verdict.error if self.verdict else ""

    @property
    def _shares(self) -> list[Share | None]:
        return [self.credit.shares.get(one.id) for one in self.group.rollouts]


class Ranker:
    """Keeps a grader open between groups. It works in a thread of its own, so it may be called from async code too."""

    def __init__(
        self,
        grader: str | GraderConfig = "evidence",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        credit: CreditConfig | None = None,
        grading: GradingConfig | None = None,
    ) -> None:
        """`grader` is "evidence", or the name of a model at `base_url`, which defaults to OPENAI_BASE_URL."""
        self._credit = credit or CreditConfig()
        if self._credit.mode != "redistribute":
            raise ConfigError(f'The credit mode "{self._credit.mode}" runs only in Rankwise\'s own trainer.')
        self._closing = AsyncExitStack()
        self._grader = self._open_grader(_config_of(grader), base_url, api_key, grading or GradingConfig())
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rankwise-ranker", daemon=True)
        self._thread.start()

    def rank(self, group: Sequence[Candidate], statement: str = "", task: TaskLike | None = None) -> Ranked:
        """Raises GraderFailingError for a fault that every group would meet, such as a refused key."""
        (ranked,) = self.rank_groups([(group_of(group, statement), task)])
        if ranked.verdict and ranked.verdict.fault == "lasting":
            raise GraderFailingError(f"The grader cannot work. {ranked.error}")
        if ranked.error:
            logger.warning("The group keeps its plain advantages. %s", ranked.error)
        return ranked

    def rank_groups(self, groups: Sequence[tuple[Group, TaskLike | None]]) -> list[Ranked]:
        """Grades all at once. Where the grader fails, the group keeps its plain advantages and has an `error`."""

        async def rank_all() -> list[Ranked]:
            return await asyncio.gather(*(self._rank(group, task) for group, task in groups))

        return self._wait_for(rank_all())

    def ungraded(self, group: Group) -> Ranked:
        """With the rewards minus their mean as advantages."""
        return Ranked(group=group, verdict=None, credit=credit_by(GAGAR, group, None, self._credit))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait_for(self._closing.aclose())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _rank(self, group: Group, task: TaskLike | None) -> Ranked:
        verdict = await self._grader.grade(group, None) if group.passers else None
        return Ranked(group=group, verdict=verdict, credit=credit_by(GAGAR, group, verdict, self._credit))

    def _wait_for(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the grader must not go on in the background.

    def _open_grader(self, config: GraderConfig, url: str | None, key: str | None, grading: GradingConfig) -> Grader:
        if config.kind == "evidence":
            if url:
                raise ConfigError("The evidence grader uses no server. Name the server's model as the grader.")
            return EvidenceGrader(config)
        if not (url := url or os.environ.get(URL_VARIABLE)):
            raise ConfigError(f'The grader "{config.model}" needs its server: pass base_url, or set {URL_VARIABLE}.')
        from rankwise.grading.agentic.grader import AgenticGrader  # OpenAI's SDK is slow to import.
        from rankwise.grading.agentic.hosted import HostedModel

        address = Address.checked(url, os.environ.get(KEY_VARIABLE, "") if key is None else key)
        model = HostedModel(address, config, grading)
        self._closing.push_async_callback(model.client.aclose)
        return AgenticGrader(model, config, seed=0, concurrency=grading.concurrency)


def rank(
    group: Sequence[Candidate],
    statement: str = "",
    *,
    task: TaskLike | None = None,
    grader: str | GraderConfig = "evidence",
    base_url: str | None = None,
    api_key: str | None = None,
    credit: CreditConfig | None = None,
) -> Ranked:
    """Ranks the rollouts of one task. For many groups, a `Ranker` is quicker."""
    with Ranker(grader, base_url=base_url, api_key=api_key, credit=credit) as ranker:
        return ranker.rank(group, statement, task)


def _config_of(grader: str | GraderConfig) -> GraderConfig:
    if isinstance(grader, GraderConfig):
        return grader
    return GraderConfig() if grader == "evidence" else GraderConfig(name=grader[:100], kind="agentic", model=grader)
