"""A page's queries are as many with much stored as with little."""

import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.accounts.access import create_token
from dashboard.accounts.models import User
from dashboard.fleet import workers
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.tasksets import catalog, making
from rankwise.events import Logged
from rankwise.records import TaskSet
from tests.dashboard.conftest import ApiClient
from tests.dashboard.samples import graded_group, report, reward
from tests.workers.harness import TASK
from trainer.records.events import Saved
from trainer.run.hardware import Machine

QUERIES = {
    "/": 6,
    "/runs/{run}": 10,
    "/runs/{run}/groups": 10,
    "/runs/{run}/tasks": 15,
    "/runs/{run}/review": 11,
    "/runs/{run}/search?q=fixed": 16,
    "/runs/{run}/grader": 9,
    "/runs/{run}/export": 6,
    "/runs/{run}/checkpoints": 10,
    "/runs/{run}/config": 6,
    "/runs/{run}/log": 8,
    "/runs/{run}/delete": 10,
    "/runs/new": 12,
    "/groups/{group}": 14,
    "/groups/{group}?view=transcript": 14,
    "/groups/{group}/rank": 8,
    "/search?q=fixed": 12,
    "/task-sets": 6,
    "/private-repositories": 4,
    "/graders": 4,
    "/jobs": 4,
    "/labels": 4,
    "/rubrics": 4,
    "/endpoints": 4,
    "/workers": 7,
    "/storage": 7,
    "/activity": 6,
    "/people": 5,
    "/account": 4,
}


@pytest.fixture
def grow(run):
    """Adds one more of everything."""

    def grow(step):
        author = User.objects.create(username=f"author-{step}")
        saved = Saved(kind="checkpoint", step=step, path=f"/checkpoints/{step}")
        report(run, reward(step, 0.5), graded_group(step), Logged(level="info", message="Hello."), saved)
        other = lifecycle.claim(queue_run("other", run.run_config, author).pk, f"worker-{step}")
        report(other, reward(1, 0.5), graded_group())
        workers.announce(other.worker, Machine())
        catalog.add(f"set-{step}", "set.jsonl", TaskSet(format="rankwise", tasks=(TASK,)), author)
        making.start(making.NewMaking(repository=f"https://github.com/acme/{step}", token="token"), author)
        for group in (run.group_set.earliest("pk"), run.group_set.latest("pk")):
            ApiClient(create_token(author)).send(f"groups/{group.pk}/annotations", {"text": "Hm."})

    return grow


def test_each_page_asks_a_fixed_number_of_queries(person, run, grow):
    def count(page):
        cache.clear()
        with CaptureQueriesContext(connection) as queries:
            assert person.get(page.format(run=run.pk, group=run.group_set.earliest("pk").pk)).status_code == 200, page
        return len(queries)

    grow(1)
    assert {page: count(page) for page in QUERIES} == QUERIES
    for step in range(2, 6):
        grow(step)
    assert {page: count(page) for page in QUERIES} == QUERIES
