import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.db import connection

from dashboard.accounts.models import Role, User
from dashboard.ingest import streams
from dashboard.metrics import storage
from dashboard.metrics.live import read_update
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from rankwise.candidates import Candidate, group_of
from rankwise.errors import InputError
from rankwise.events import GroupFinished
from rankwise.records import Assessment, Credit, Scores, Share, Verdict
from tests.dashboard.streaming import START, Written, curve
from trainer.records.lines import read_line, read_record

CREDIT = Credit(
    mode="redistribute",
    grading="graded",
    shares={
        name: Share(reward=reward, advantage_before=0.1, advantage=advantage)
        for name, reward, advantage in (("0", 1, 7.0), ("1", 1, 0.25), ("2", 0, -3.0))
    },
)
VERDICT = Verdict(grader="theirs", ranking=(("0",), ("1",)))


def group(step):
    record = group_of([Candidate(1), Candidate(1), Candidate(0)], task="t")
    return GroupFinished(step=step, use="trained", group=record, verdict=VERDICT, credit=CREDIT)


def current_steps(run):
    return sorted(run.group_set.filter(superseded=False).values_list("step", flat=True))


def test_a_stream_becomes_a_run_with_the_clients_times_verdicts_and_advantages(api):
    written = Written(name="mine", tags=["a"], trainer="trl", steps=9, config={"lr": 0.1, "nul": "\0"})
    run = written.log(1, loss=2).log(2, loss="NaN").log(3, loss="-Infinity").add(group(3)).end().stored(api)

    assert (run.name, run.tags, run.trainer, run.client_id, run.status) == ("mine", ["a"], "trl", "abc", "finished")
    assert (run.step, run.steps, run.config, run.trainer_config) == (3, 9, None, {"lr": 0.1, "nul": "\0"})
    assert str(curve(run)) == str([(1, 2.0), (2, math.nan), (3, -math.inf)])
    assert storage.read(run)["loss"]["time"].tolist() == [START + 1, START + 2, START + 3]
    stored = run.group_set.get()
    assert (stored.verdict, stored.credit) == (VERDICT, CREDIT)
    assert [one.advantage for one in stored.rollouts.all()] == [7, 0.25, -3]


def test_any_stretches_in_any_order_store_each_line_once(api):
    written, rng = Written(), random.Random(0)
    for step in range(12):
        written.log(step, loss=step).add(group(step))
    starts, stored = [0] + [at + 1 for at, byte in enumerate(written.data) if byte == 10], 0
    while stored < len(written.data):
        start = rng.choice([stored, rng.choice(starts)])
        end = start + rng.randrange(4000)
        whole = max(at for at in starts if at <= end)
        expected = max(stored, whole) if start <= stored else stored
        stored = written.send(api, start, end).json()["offset"]
        assert stored == expected

    run = Run.objects.get()
    assert current_steps(run) == list(range(12))
    assert run.staged_points == len(curve(run)) == 12


def test_a_real_server_takes_a_batch_of_several_megabytes(server, token):
    written = Written()
    for step in range(2500):
        written.log(step, **{f"some area/a key of usual length {key}": step / 7 for key in range(25)})
    assert len(written.data) > 2 * 2**20

    address, headers = f"http://{server}/api/v1/streams/{written.uuid}", {"Authorization": f"Bearer {token}"}
    answer = httpx.post(address, content=written.data, headers=headers, timeout=60, trust_env=False)

    assert answer.json()["offset"] == len(written.data)
    assert curve(Run.objects.get(), "some area/a key of usual length 3") == [(step, step / 7) for step in range(2500)]


def test_an_unknown_stream_is_asked_for_from_its_start(api):
    assert Written().log(1, loss=1).send(api, 5).json() == {"offset": 0, "run": None, "step": None}
    assert not Run.objects.exists()


def test_the_answer_has_the_step_that_a_resumed_run_counts_on_from(api):
    written = Written()
    assert written.send(api).json()["step"] is None
    assert written.log(0, loss=1).send(api).json()["step"] == 0
    written.log(7, loss=1).log(3, loss=1).stored(api)
    assert Written(at=9).send(api).json()["step"] == 7


@pytest.mark.usefixtures("transactional_db")
def test_racing_senders_double_nothing_and_open_one_run(admin):
    both = [Written().add(group(1)), Written(at=5).add(group(2))]

    def send(written):
        try:
            return streams.store_stream(written.uuid, 0, written.data, admin).offset
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, both * 2)) == [len(one.data) for one in both * 2]
    assert current_steps(Run.objects.get()) == [1, 2]


def test_rows_and_offset_commit_together(api, admin, monkeypatch):
    run = (written := Written()).stored(api)
    written.add(group(1)).log(1, loss=1)
    with monkeypatch.context() as patch:
        patch.setattr(streams, "notify", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            streams.store_stream(written.uuid, 0, written.data, admin)

    assert current_steps(run) == curve(run) == []
    assert (current_steps(written.stored(api)), curve(run)) == ([1], [(1, 1)])


def test_a_heartbeat_revives_a_run_that_was_silent_but_not_one_that_finished(api):
    run = (written := Written()).stored(api)
    lifecycle.end(run.pk, run.attempt, "stopped", "Silent.")
    written.send(api, len(written.data))
    assert (again := Run.objects.get()).status == "running"
    assert again.heartbeat_at >= run.heartbeat_at

    written.end().stored(api)
    written.send(api, len(written.data))
    assert Run.objects.get().status == "finished"


def test_a_stream_and_an_id_belong_to_one_person_who_may_feed(api, colleague):
    run = (written := Written()).stored(api)
    assert written.log(1, loss=1).send(colleague).status_code == 403
    assert Written().stored(colleague) != run
    User.objects.filter(username="colleague").update(role=Role.VIEWER)
    assert Written().send(colleague).status_code == 403
    assert curve(run) == []


def test_a_stopped_run_takes_more_after_a_resume_or_from_a_new_stream(api):
    run = (written := Written()).stored(api)
    api.send(f"runs/{run.pk}/stop")
    assert written.log(1, loss=1).send(api).status_code == 409
    api.send(f"runs/{run.pk}/resume")
    assert curve(written.stored(api)) == [(1, 1)]

    api.send(f"runs/{run.pk}/stop")
    assert Written(at=-9).send(api).status_code == 409
    again = Written(at=9).stored(api)
    assert (again.pk, again.status, again.halt, again.attempt) == (run.pk, "running", "", 2)


def test_a_deleted_run_stays_deleted_but_its_id_can_start_another(api):
    run = (written := Written().log(1, loss=1).end()).stored(api)
    api.send(f"runs/{run.pk}", method="DELETE")
    assert written.send(api).status_code == 410
    assert not Run.objects.exists()
    assert curve(Written(at=9).stored(api)) == []
    assert written.send(api).status_code == 410


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_resume_that_repeats_steps_replaces_their_groups_but_a_process_beside_it_adds_its_own(api, order):
    first = Written().add(group(1)).add(group(2)).add(group(3)).end("failed")
    resumed = Written(at=100).add(group(2), at=110).add(group(2))
    beside = Written(at=101).add(group(2), at=120)
    for place in order:
        run = [first, resumed, beside][place].stored(api)
    assert (sorted(current_steps(run)), run.group_set.count()) == ([1, 2, 2, 2, 3], 6)
    assert run.group_set.get(superseded=True).time.timestamp() < resumed.now - 100


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_resumed_streams_supersede_the_same_in_whatever_order_they_arrive(api, order):
    def attempt(value, steps, **opened):
        written = Written(at=100 * value, name=f"try {value}", **opened)
        for step in steps:
            written.log(step, loss=value).add(group(step))
        return written

    attempts = [
        attempt(0, range(1, 9), from_step=0, trainer="trl").end("failed"),
        attempt(1, range(3, 8), from_step=2),
        attempt(2, [5], from_step=4).end(),
    ]
    for place in order:
        run = attempts[place].stored(api)

    assert curve(run) == [(1, 0), (2, 0), (3, 1), (4, 1), (5, 2)]
    assert (current_steps(run), run.group_set.count()) == ([1, 2, 3, 4, 5], 14)
    assert (run.status, run.step, run.name, run.trainer, run.attempt) == ("finished", 5, "try 2", "trl", 3)


def test_a_live_page_gets_new_points_and_starts_afresh_after_a_resume(api):
    first = Written(from_step=0).log(1, loss=1)
    cursor = first.stored(api).cursor
    run = first.log(2, loss=2).stored(api)
    assert [one["steps"] for one in json.loads(read_update(run.pk, cursor).text)["series"]] == [[2]]
    assert not run.rewinds.exists()

    Written(at=9, from_step=1).stored(api)
    update = json.loads(read_update(run.pk, run.cursor).text)
    assert (update["reset"], update["series"][0]["steps"]) == (True, [1])


def test_a_late_end_of_an_older_stream_leaves_the_newer_running(api):
    older = Written()
    older.stored(api)
    Written(at=10).stored(api)
    assert older.end("failed", at=20).stored(api).status == "running"


def test_streams_that_are_live_at_once_keep_their_points_and_the_last_ends_the_run(api):
    first, second = Written(from_step=0), Written(at=1, from_step=0)
    first.log(1, at=5, loss=1).stored(api)
    second.log(1, at=5, other=1).end().stored(api)
    run = first.log(2, at=9, loss=2).stored(api)
    assert (run.status, curve(run), curve(run, "other")) == ("running", [(1, 1), (2, 2)], [(1, 1)])
    assert first.end("failed").stored(api).status == "failed"


def changed(path, value):
    body = part = json.loads(group(1).model_dump_json())
    *parents, last = path
    for key in parents:
        part = part[key]
    part[last] = value
    return {"time": START, "body": body}


def measured(step=1, time=START, **values):
    return {"time": time, "body": {"type": "measured", "step": step, "values": values}}


ASSESSED = Assessment(scores=Scores()).model_dump(mode="json")
NO_SHARES = CREDIT.model_dump() | {"shares": {}}
BAD_LINES = {
    "not JSON": [b"{", b"\0\0\0", b"\xff\xfe{", b"[" * 100_000],
    "objects and lists": [b"[" + b"{}," * 2_000_000 + b"{}]"],
    "The line": [b"[]"],
    "body": [{"time": START, "body": {"type": "saved"}}, measured(loss="high"), measured(loss=None)],
    "A step": [measured(-1, loss=1), measured(2**63, loss=1), changed(["step"], -1)],
    "Unix seconds": [measured(time=1e300, loss=1), measured(time="NaN", loss=1)],
    "A key": [measured(**{"k" * 9000: 1}), measured(**{"": 1})],
    "no rollouts": [changed(["group", "rollouts"], [])],
    "same id": [changed(["group", "rollouts", 1, "id"], "0")],
    "too large": [changed(["group", "rollouts", 1, "score"], 1e308)],
    "do not fit": [
        changed(["group", "rollouts", 1, "tokens"], {"spans": [[0, 10**12]]}),
        changed(["credit", "shares", "0", "turn_advantages"], [1]),
    ],
    "not in the group": [
        changed(["verdict", "ranking"], [["0"], ["9"]]),
        changed(["credit", "shares", "9"], {"reward": 1, "advantage_before": 0, "advantage": 0}),
    ],
    "shadow credit": [{"time": START, "body": changed(["credit"], None)["body"] | {"shadow": CREDIT.model_dump()}}],
    "lacks the rollout": [
        {"time": START, "body": changed(["verdict", "assessments"], {"0": ASSESSED})["body"] | {"shadow": NO_SHARES}}
    ],
    "The rank": [changed(["credit", "shares", "0", "rank"], 10**25)],
    "finite": [changed(["credit", "shares", "0", "advantage"], "NaN")],
    "cannot be stored": [changed(["group", "rollouts", 1, "hack_attempts"], [{"kind": "\0", "message": ""}])],
}


@pytest.mark.parametrize("cause", BAD_LINES)
def test_a_bad_line_costs_only_itself_and_is_named_in_the_log(api, cause):
    written = Written().log(1, loss=1)
    place = len(written.data)
    for line in BAD_LINES[cause]:
        written.raw(line)
    run = written.log(2, loss=2).add(group(2)).stored(api)

    warnings = [one.message for one in run.logline_set.filter(level="warning").order_by("number")]
    assert [cause in warning for warning in warnings] == [True] * len(BAD_LINES[cause]), warnings
    assert f"byte {place} " in warnings[0]
    assert (curve(run), current_steps(run), run.step) == ([(1, 1), (2, 2)], [2], 2)


def test_text_that_postgres_refuses_is_stored_with_a_visible_sign(api):
    odd = "a\0\ud800"
    written = Written(run=odd, name=odd, trainer=odd, config={odd: [odd]}).log(1, **{odd: 1})
    run = (
        written.raw(changed(["group", "task"], odd))
        .add({"type": "logged", "level": "info", "message": odd})
        .stored(api)
    )
    assert {run.name, run.trainer, run.group_set.get().task, *storage.keys(run)} == {"a␀�"}
    assert Written(run=odd).stored(api) == run


def test_bad_fields_of_the_first_line_cost_only_themselves(api):
    run = Written(name=5, tags=["good", "x" * 99], steps=10**30, from_step="soon", config=[]).log(1, loss=1).stored(api)
    assert (run.name, run.tags, run.steps, curve(run)) == ("abc", ["good"], 0, [(1, 1)])
    assert run.logline_set.filter(level="warning").count() == 5


@pytest.mark.parametrize("opened", [{"version": 2}, {"stream": "0" * 32}, {"time": "NaN"}, {"run": None}])
def test_a_stream_that_names_no_run_is_refused(api, opened):
    assert Written(**opened).send(api).status_code == 422
    assert not Run.objects.exists()


def test_the_quick_reader_of_points_equals_the_plain_one():
    def outcome(read, line):
        try:
            time, (step, values) = read(line)
            return float(time), step, {key: repr(float(value)) for key, value in values.items()}
        except InputError as error:
            return str(error)

    rng, odd = random.Random(0), [0, -1, 2.0, 2.5, 2**53, 10**400, "NaN", "-Infinity", "3", math.inf, True, None, []]
    for _ in range(2000):
        step, time, *values = (rng.choice(odd) if rng.random() < 0.2 else rng.randrange(99) for _ in range(5))
        keys = rng.choices(["a", "b", "é/c", "\0", "\ud800", "", "k" * 251], [9, 9, 9, 1, 1, 1, 1], k=3)
        line = json.dumps(measured(step, time, **dict(zip(keys, values, strict=True)))).encode()
        assert outcome(read_line, line) == outcome(read_record, line)


@pytest.mark.parametrize(
    ("options", "mode"), [({"shadow": True}, "shadow"), ({"shadow": False}, "redistribute"), (3, "")]
)
def test_a_run_says_whether_its_adapter_trains_with_gagar(api, options, mode):
    assert Written(trainer="trl", config={"rankwise": options}).stored(api).credit_mode == mode
