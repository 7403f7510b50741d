"""Hands the loop finished groups: batches by dynamic sampling, and held-out groups for evaluation."""

import asyncio
import heapq
import random
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Container, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import compress, count
from typing import NamedTuple, Protocol

from rankwise.errors import TrainingError
from rankwise.records import Graded, Group, Task
from rankwise.seeds import derive_seed
from trainer.config import HarnessConfig
from trainer.records.progress import MixState, OnProgress, Progress
from trainer.rollouts.groups import GroupMaker
from trainer.rollouts.runner import FinishedGroup
from trainer.rollouts.screening import Screening
from trainer.tasks.loading import SourcedTask, Split
from trainer.tasks.mix import Drawn, Mix


class Judge(Protocol):
    """What the collector needs of the run's credit method and grader."""

    def keeps(self, task: Task, group: Group) -> bool:
        """Whether the group may join a batch."""

    async def grade(self, task: Task, finished: FinishedGroup) -> Graded: ...


class Order(NamedTuple):
    """A group that is yet to be sampled."""

    item: SourcedTask
    seed: int
    harness: HarnessConfig | None


def draw_harness(harnesses: Sequence[HarnessConfig], seed: int) -> HarnessConfig | None:
    """By weight, among those that are not held out. The order in which they are listed does not matter."""
    trained = sorted((one for one in harnesses if not one.held_out), key=lambda one: one.name)
    return random.Random(seed).choices(trained, [one.weight for one in trained])[0] if trained else None


@dataclass
class Collection:
    """The groups of one step."""

    step: int
    batch: list[Group] = field(default_factory=list)
    gradings: list[asyncio.Task[Graded]] = field(default_factory=list)  # Each began as its group joined the batch.
    dropped: list[Group] = field(default_factory=list)  # Not usable, or more than the batch holds.
    mix: dict[str, MixState] = field(default_factory=dict)
    seconds: float = 0
    on_progress: OnProgress = lambda done, total: None

    @property
    def groups(self) -> list[Group]:
        return self.batch + self.dropped

    @property
    def tokens(self) -> int:
        return sum(rollout.length for group in self.groups for rollout in group.rollouts)


class Slots:
    """A semaphore that serves the earliest step first, so that the batch which is due never waits for later ones."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._arrivals = count()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []

    @asynccontextmanager
    async def taken(self, step: int) -> AsyncIterator[None]:
        heapq.heappush(self._waiting, (step, next(self._arrivals), granted := asyncio.Future[None]()))
        self._hand_out()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._free += 1
            self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            if not (granted := heapq.heappop(self._waiting)[2]).cancelled():
                self._free -= 1
                granted.set_result(None)


class Collector:
    """The batch of a step is begun once the sampler is within `max_staleness` steps of it, so none is ever too old."""

    def __init__(
        self, maker: GroupMaker, split: Split, screening: Screening, blocked: Callable[[], Container[tuple[str, str]]]
    ) -> None:
        self._screening = screening
        self._blocked = blocked
        self._maker = maker
        self._split = split
        self._config = maker.config
        self._version = 0
        self._mix: Mix | None = None
        self._begun: deque[tuple[Collection, asyncio.Task[None]]] = deque()
        self._slots = self._slots_for(self._config.sampling.group_size)

    async def collect(self, progress: Progress, judge: Judge, on_progress: OnProgress) -> Collection:
        """The next step's groups. The sampler must have the weights of `progress`."""
        config, self._version = self._config, progress.step
        self._mix = self._mix or Mix(self._split.train, config.tasks.mix, config.seed, progress.mix)
        while len(self._begun) < min(config.sampling.max_staleness + 1, config.steps - progress.step):
            collection = Collection(progress.step + len(self._begun) + 1)
            self._begun.append((collection, asyncio.create_task(self._fill(collection, self._mix, judge))))
        collection, filling = self._begun[0]
        collection.on_progress = on_progress
        on_progress(len(collection.batch), config.sampling.groups_per_step)
        await filling
        self._begun.popleft()
        collection.mix = dict(self._mix.places)
        return collection

    async def evaluate(self, version: int, on_progress: OnProgress) -> list[Group]:
        """Each harness gets the same tasks and seeds each time, so two evaluations differ by the policy alone."""
        self._version, size = version, self._config.evaluation.samples
        items = await self._screening.first(self._split.held_out, self._config.evaluation.tasks)
        if not items:
            raise TrainingError(f"Every held-out task is left out. {self._screening.first_reason}")
        orders = [
            Order(item, derive_seed(self._config.seed, "evaluation", index), harness)
            for index, item in enumerate(items)
            for harness in self._config.agent.harnesses or [None]
        ]
        groups: list[Group] = []
        on_progress(0, len(orders))
        async for _, finished in self._sample(orders, size, self._slots_for(size), version):
            groups.append(finished.group)
            on_progress(len(groups), len(orders))
        return groups

    async def aclose(self) -> None:
        work = [task for collection, filling in self._begun for task in (filling, *collection.gradings)]
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)

    async def _fill(self, collection: Collection, mix: Mix, judge: Judge) -> None:
        """Draw rounds of groups until the batch is full or the draws run out.

        Groups are taken in the order drawn, so that quick ones are not favoured.
        """
        sampling, batch, started = self._config.sampling, collection.batch, time.monotonic()
        size = sampling.groups_per_step
        while len(batch) < size and (most := sampling.max_draws - len(collection.groups)):
            most = most if sampling.mixed_only else min(most, size - len(batch))
            drawn = mix.draw(size, Counter(group.source for group in batch), most, self._blocked())
            admitted = await asyncio.gather(*(self._screening.admits(one.item) for one in drawn))
            if not any(admitted):
                self._require_a_task()
            orders = [self._order(one) for one in compress(drawn, admitted)]
            async for task, finished in self._sample(orders, sampling.group_size, self._slots, collection.step):
                group = finished.group
                mix.observe(group.source, usable := judge.keeps(task, group))
                if usable and len(batch) < size:
                    batch.append(group)
                    collection.gradings.append(asyncio.create_task(judge.grade(task, finished)))
                    collection.on_progress(len(batch), size)
                else:
                    collection.dropped.append(group)
        collection.seconds = time.monotonic() - started

    def _order(self, drawn: Drawn) -> Order:
        seed, harnesses = self._config.seed, self._config.agent.harnesses
        harness = draw_harness(harnesses, derive_seed(seed, "harness", drawn.number))
        return Order(drawn.item, derive_seed(seed, "train", drawn.number), harness)

    def _require_a_task(self) -> None:
        blocked = self._blocked()
        if all(self._screening.has_left_out(one) or (one.source, one.task.id) in blocked for one in self._split.train):
            raise TrainingError(f"Every training task is left out or blocked. {self._screening.first_reason}")

    def _slots_for(self, size: int) -> Slots:
        return Slots(max(1, self._config.sampling.concurrent_rollouts // size))

    async def _sample(
        self, orders: Sequence[Order], size: int, slots: Slots, step: int
    ) -> AsyncIterator[tuple[Task, FinishedGroup]]:
        async def sample(order: Order) -> tuple[Task, FinishedGroup]:
            async with slots.taken(step):
                finished = await self._maker.make(order.item, size, order.seed, self._version, order.harness)
                return order.item.task, finished

        samplings = deque(asyncio.create_task(sample(order)) for order in orders)
        try:
            while samplings:  # Each is let go once it is taken, since its evidence holds the task's whole repository.
                yield await samplings.popleft()
        finally:
            for sampling in samplings:
                sampling.cancel()
