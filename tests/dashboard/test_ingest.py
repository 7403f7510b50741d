import pytest

from dashboard.ingest import StaleAttemptError, store_events
from dashboard.metrics import storage
from dashboard.rollouts import tokens
from dashboard.rollouts.models import Rollout
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from rankwise.events import Ended, Logged
from tests.dashboard.samples import TOKENS, events, graded_group, report, reward
from trainer.records.events import Progressed, Saved, Started


def restart(run: Run) -> Run:
    lifecycle.requeue(run.pk, run.attempt)
    return lifecycle.claim(run.pk, "worker-2")


def rewards(run: Run) -> list[tuple[int, float]]:
    return storage.read(run)["reward/mean"][["step", "value"]].tolist()


def test_a_replay_changes_nothing(run):
    saved = Saved(kind="checkpoint", step=1, path="/c")
    batch = events(run, reward(1, 0.5), graded_group(), Logged(level="info", message="hello"), saved)
    store_events(run.pk, 1, batch[:2], 200)
    store_events(run.pk, 1, batch, 400)
    store_events(run.pk, 1, batch[:1], 100)
    run.refresh_from_db()
    assert (run.cursor, run.log_offset) == (4, 400)
    assert [rows.count() for rows in (run.write_set, run.group_set, run.logline_set, run.checkpoint_set)] == [1] * 4


def test_a_batch_that_fails_stores_neither_rows_nor_cursor(run):
    batch = events(run, reward(1, 0.5), graded_group(), graded_group())
    with pytest.raises(ValueError, match="year"):
        store_events(run.pk, 1, [*batch[:2], batch[2].model_copy(update={"time": 1e13})], 300)
    run.refresh_from_db()
    assert (run.cursor, run.log_offset, run.write_set.count(), run.group_set.count()) == (0, 0, 0, 0)


def test_an_older_attempt_cannot_write(run):
    restart(run)
    with pytest.raises(StaleAttemptError):
        report(run, reward(1, 0.5))


def test_unread_events_of_an_older_attempt_are_stored_but_do_not_end_the_run(run):
    left_over = events(run, reward(1, 0.5), Ended(status="paused", step=1))
    store_events(run.pk, restart(run).attempt, left_over, 100)
    run.refresh_from_db()
    assert (run.status, rewards(run)) == ("running", [(1, 0.5)])
    report(run, Ended(status="failed", step=1, cause="Out of memory."))
    assert (run.status, run.cause) == ("failed", "Out of memory.")


def test_steps_after_the_checkpoint_are_superseded(run):
    report(run, reward(1, 0.1), graded_group(1), reward(2, 0.2), graded_group(2), reward(3, 0.3))
    run = restart(run)
    report(run, Started(step=1, steps=10, kept_through=2), reward(2, 0.9), graded_group(2))
    assert rewards(run) == [(1, 0.1), (2, 0.9)]
    groups = run.group_set.order_by("number").values_list("step", "attempt", "superseded")
    assert list(groups) == [(1, 1, False), (2, 1, True), (2, 2, False)]


def test_token_arrays_are_kept_apart_from_the_transcript(run):
    report(run, finished := graded_group())
    row = Rollout.objects.first()
    assert row.record == finished.group.rollouts[0].model_copy(update={"tokens": None})
    assert tokens.unpack(row.token_arrays.blob) == TOKENS


def test_the_pace_leaves_out_the_warm_start(run):
    phases = [("warm_start", 0), ("evaluating", 0), ("sampling", 0), ("updating", 0), ("sampling", 1)]
    store_events(run.pk, 1, events(run, *(Progressed(phase=p, step=s) for p, s in phases), seconds_apart=30), 1)
    run.refresh_from_db()
    assert (run.step, run.phase, run.step_seconds) == (1, "sampling", 60)
    assert 8 * 60 <= run.seconds_left <= 9 * 60
