"""An import keeps a run's held-out groups, its clock and its count of steps."""

from contextlib import closing

import pytest

from dashboard import ingest
from dashboard.imports.storing import Import, imported
from dashboard.metrics import storage
from dashboard.runs import lifecycle
from rankwise.events import GroupFinished, Measured
from rankwise.records import Case
from tests.dashboard.samples import downloaded, events, graded_group, report, reward
from tests.foreign_files import dialogue
from tests.saving import as_lines
from trainer.files import Source
from trainer.imports import Spool

EVALUATION = GroupFinished(step=0, use="evaluation", group=graded_group(text="held").group)
WARM_START = Measured(step=18, values={"warm_start/loss": 1})


@pytest.fixture
def fed(admin):
    return lifecycle.open_fed_run("fed", admin)


def log_of(run, *bodies):
    return "".join(event.model_dump_json() + "\n" for event in events(run, *bodies)).encode()


def store(run, *files):
    work = Import(run)
    with closing(Spool()) as spool:
        spool.read(Source.of_bytes(data, f"file {name}") for name, data in zip("ab", files, strict=False))
        work.store(spool)
    run.refresh_from_db()
    return work.changes()


def uses(run):
    return list(run.group_set.order_by("step").values_list("use", flat=True))


def rewards(run, *fields):
    return storage.read(run)["reward/mean"][list(fields)].tolist()


def test_an_event_log_keeps_its_reward_curve_its_held_out_groups_and_its_step(fed):
    log = log_of(fed, WARM_START, EVALUATION, graded_group(1), reward(1, 0.75), graded_group(2))
    for _ in range(2):
        store(fed, log)
        assert rewards(fed, "step", "time") == [(1, 1.7e9 + 4)]
        assert (uses(fed), fed.step) == (["evaluation", "trained", "trained"], 2)


def test_a_warm_start_sent_through_the_api_counts_no_steps(fed, api):
    steps = [{"step": 18, "values": WARM_START.values}, {"step": 2, "values": {"loss": 1}}]
    api.send(f"runs/{fed.pk}/metrics", {"steps": steps})
    assert api.read(f"runs/{fed.pk}")["step"] == 2


@pytest.mark.parametrize(("file", "use"), [("groups.jsonl", "trained"), ("rollouts.jsonl", "imported")])
def test_an_export_keeps_its_held_out_groups_which_give_no_training_reward(fed, run, person, file, use):
    report(run, EVALUATION, graded_group(1))
    store(fed, downloaded(person.get(f"/api/v1/runs/{run.pk}/exports/{file}")))
    assert (uses(fed), rewards(fed, "step")) == (["evaluation", use], [(1,)])


def test_a_held_out_group_that_was_stored_without_its_mark_gets_it_where_it_is(fed):
    unmarked = Case(group=EVALUATION.group)
    ingest.feed(fed.pk, [imported(unmarked)])
    files = unmarked.model_dump_json().encode(), log_of(fed, EVALUATION)
    assert (store(fed, *files), store(fed, files[0])) == ("Marked 1 stored group as held out.", "")
    assert (uses(fed), fed.group_set.get().credit) == (["evaluation"], None)


@pytest.mark.parametrize("at_once", [True, False])
def test_points_without_a_time_get_that_of_their_step(fed, at_once):
    timed = as_lines([{"key": "loss", "step": step, "value": 1, "time": 1e9 + 10 * step} for step in (1, 3)])
    rollouts = as_lines([{"task": "t", "step": step, "reward": 1, "messages": dialogue("a")} for step in (2, 4)])
    for files in [(timed, rollouts)] if at_once else [(timed,), (rollouts,)]:
        store(fed, *files)
    assert rewards(fed, "step", "time") == [(2, 1e9 + 20), (4, 1e9 + 30)]


def test_the_groups_of_two_harnesses_stay_apart_although_their_rollouts_are_alike(run, fed):
    groups = [EVALUATION.group.model_copy(update={"harness": name}) for name in ("a", "b")]
    for group in groups * 2:
        store(fed, log_of(run, GroupFinished(step=0, use="evaluation", group=group)))
    assert sorted(fed.group_set.values_list("harness", flat=True)) == ["a", "b"]
