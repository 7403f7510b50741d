import pytest

from dashboard.launching.launch import queue_demo
from dashboard.runs import lifecycle
from dashboard.runs.models import Run


def status(run: Run) -> str:
    run.refresh_from_db()
    return run.status


def test_a_job_delivered_twice_is_claimed_once(queued):
    assert lifecycle.claim(queued.pk, "first").attempt == 1
    assert lifecycle.claim(queued.pk, "second") is None


def test_the_demo_is_queued_once_even_if_it_was_deleted(admin):
    queue_demo(admin).delete()
    assert queue_demo(admin) is None


@pytest.mark.parametrize(("command", "expected"), [("pause", "paused"), ("stop", "stopped")])
def test_a_queued_run_halts_at_once(queued, command, expected):
    assert not lifecycle.control(queued, command, queued.owner)
    assert status(queued) == expected
    assert lifecycle.claim(queued.pk, "worker") is None


def test_a_running_run_learns_of_a_halt_by_heartbeat_and_a_stop_outranks_a_pause(run):
    assert lifecycle.heartbeat(run.pk, 1) is None
    lifecycle.request_pause(run.pk)
    assert lifecycle.heartbeat(run.pk, 1) == "pause"
    lifecycle.request_stop(run.pk)
    lifecycle.request_pause(run.pk)
    assert (lifecycle.heartbeat(run.pk, 1), status(run)) == ("stop", "running")


@pytest.mark.parametrize("ending", ["paused", "stopped", "failed"])
def test_a_resume_is_a_new_attempt_that_the_old_one_cannot_touch(run, ending):
    lifecycle.request_pause(run.pk)
    lifecycle.end(run.pk, 1, ending, "a cause")
    assert lifecycle.resume(run.pk)
    assert lifecycle.claim(run.pk, "worker").attempt == 2
    lifecycle.end(run.pk, 1, "failed")
    lifecycle.requeue(run.pk, 1)
    assert (status(run), run.cause) == ("running", "")
    assert (lifecycle.heartbeat(run.pk, 1), lifecycle.heartbeat(run.pk, 2)) == ("stop", None)


def test_a_finished_run_stays_finished(run):
    lifecycle.end(run.pk, 1, "finished")
    lifecycle.end(run.pk, 1, "failed")
    lifecycle.requeue(run.pk, 1)
    assert all("it is finished" in lifecycle.control(run, command, run.owner) for command in lifecycle.COMMANDS)
    assert status(run) == "finished"


@pytest.mark.parametrize("trainer_paused", [False, True])
@pytest.mark.parametrize(("person_paused", "expected"), [(False, "queued"), (True, "paused")])
def test_a_worker_that_shuts_down_requeues_unless_a_person_paused(run, trainer_paused, person_paused, expected):
    if person_paused:
        lifecycle.request_pause(run.pk)
    if trainer_paused:
        lifecycle.end(run.pk, 1, "paused")
    lifecycle.requeue(run.pk, 1)
    assert status(run) == expected


def test_a_stop_that_comes_while_the_trainer_pauses_still_stops(run):
    lifecycle.request_pause(run.pk)
    lifecycle.request_stop(run.pk)
    lifecycle.end(run.pk, 1, "paused")
    assert status(run) == "stopped"


def test_an_attempt_that_was_given_up_for_dead_is_told_to_stop(run):
    lifecycle.requeue(run.pk, 1)
    assert (lifecycle.heartbeat(run.pk, 1), status(run)) == ("stop", "queued")
