"""Whether pages stay quick as the database grows. It is filled through the product's own ingest."""

import math
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from django.db import connection
from websockets.sync.client import connect

from benchmarks.dashboard.workload import median_ms
from dashboard import ingest
from dashboard.accounts.access import ensure_first_admin
from dashboard.imports.storing import imported
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from dashboard.search.indexing import index_waiting
from rankwise.events import Measured
from rankwise.records import Case, Group, Message, Rollout, Turn

GROUP_SIZE, GROUPS_PER_STEP = 8, 25
RARE = "frobnicate_quux_7391"
MAIN_KEYS = ["reward/mean", "policy/entropy", "length/tokens_mean", "eval/pass_rate"]


@dataclass(frozen=True)
class Size:
    rollouts: int  # All in one run, which is the hard case for its pages.
    runs: int
    keys: int  # Of that run.


class Store:
    def __init__(self) -> None:
        self._code = "".join(module.read_text("utf-8") for module in sorted(Path(os.__file__).parent.glob("*.py")))
        self._random = random.Random(0)
        self._admin = ensure_first_admin()
        self.run = lifecycle.open_fed_run("large", self._admin)
        self._groups = 0

    def grow_to(self, size: Size) -> None:
        keys = [*MAIN_KEYS, *(f"area{number // 20}/key{number}" for number in range(size.keys - len(MAIN_KEYS)))]
        while self._groups * GROUP_SIZE < size.rollouts:
            step = self._groups // GROUPS_PER_STEP
            groups = [imported(Case(step=step, group=self._group())) for _ in range(GROUPS_PER_STEP)]
            ingest.feed(self.run.pk, [*groups, self._point(step, keys)])
            print(f"\r{self._groups * GROUP_SIZE} rollouts", end="", file=sys.stderr)
        for number in range(Run.objects.count(), size.runs):
            run = lifecycle.open_fed_run(f"run {number}", self._admin)
            ingest.feed(run.pk, [self._point(step, MAIN_KEYS) for step in range(100)])
        print(file=sys.stderr)
        index_waiting(math.inf)  # As a worker would have done.
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")  # As autovacuum would have done, had this taken its usual weeks.

    def _point(self, step: int, keys: list[str]) -> Measured:
        return Measured(step=step, values={key: self._random.random() for key in keys})

    def _excerpt(self, size: int) -> str:
        return self._code[(start := self._random.randrange(len(self._code) - size)) : start + size]

    def _group(self) -> Group:
        self._groups += 1
        rollouts = (
            Rollout(
                id=str(number),
                seed=0,
                policy_version=0,
                prompt=(Message(role="user", content=self._excerpt(200)),),
                turns=(Turn(text=self._excerpt(1800) + RARE * (self._groups == 100 and number == 0), tokens=450),),
                stop_reason="submitted",
                patch="",
                test_output="",
                outcome="passed" if number % 2 else "failed",
            )
            for number in range(GROUP_SIZE)
        )
        return Group(task=f"task-{self._groups % 500}", source="generated", statement="", rollouts=tuple(rollouts))


def time_pages(client: httpx.Client, store: Store) -> dict[str, float]:
    """The run page counts with all that it loads: the socket's first message and its main curves."""

    def get(path: str, **query: object) -> httpx.Response:
        return client.get(path, params=query).raise_for_status()  # type: ignore[arg-type]

    def run_page() -> None:
        get(store.run.get_absolute_url())
        url = client.base_url.copy_with(scheme="ws", path=f"/ws/runs/{store.run.pk}", query=b"lazy=1")
        with connect(
            str(url), additional_headers={"Authorization": client.headers["Authorization"]}, proxy=None
        ) as live:
            live.recv()
        get(f"/api/v1/runs/{store.run.pk}/series", key=MAIN_KEYS, points=2000)

    def search() -> None:
        if "1 rollout in all runs" not in get("/search", q=RARE).text:
            sys.exit("The search page did not find the one rollout at once.")

    groups = store.run.group_set.order_by("number")
    pages: dict[str, Callable[[], object]] = {
        "run_list": partial(get, "/"),
        "run_page": run_page,
        "group_page": partial(get, groups[groups.count() // 2].get_absolute_url()),
        "rare_search": search,
    }
    rounds = [{name: median_ms(page, 5) for name, page in pages.items()} for _ in range(15)]
    return {name: min(one[name] for one in rounds) for name in pages}  # The machine's speed drifts between the sizes.
