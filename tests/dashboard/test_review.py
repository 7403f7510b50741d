from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.accounts.models import User
from dashboard.launching.launch import queue_run
from dashboard.review import queues
from dashboard.review.models import Claim, Queue
from dashboard.review.rankings import consensus
from dashboard.runs import lifecycle
from rankwise.records import Finding
from tests.dashboard.samples import graded_group, ids_of, report, words
from trainer.config import RunConfig
from trainer.records.events import Regraded


@pytest.fixture
def group(run):
    report(run, graded_group())
    return run.group_set.get()


def rank(client, group, *ties):
    ids = ids_of(group)
    return client.send(f"groups/{group.pk}/rankings", {"order": [[ids.get(one, 0) for one in tie] for tie in ties]})


@pytest.mark.parametrize(
    ("place", "link"),
    [
        ({}, ""),
        ({"turn": 1}, "?view=transcript&show=B"),
        ({"path": "clamp.py", "line": 2, "side": "old"}, "?view=patch&show=B"),
    ],
)
def test_an_annotation_has_an_author_and_a_link_and_only_that_author_deletes_it(api, colleague, group, place, link):
    rollout = {"rollout_id": ids_of(group)["B"]} if place else {}
    note = colleague.send(f"groups/{group.pk}/annotations", {"text": "Why?"} | rollout | place).json()
    assert (note["author"], note["url"]) == ("colleague", f"/groups/{group.pk}{link}#note-{note['id']}")
    assert api.read(f"runs/{group.run_id}/annotations")["items"] == [note]
    assert [one.send(f"annotations/{note['id']}", method="DELETE").status_code for one in (api, colleague)] == [
        403,
        204,
    ]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"text": " "}, "Write a comment"),
        ({"label": "unknown"}, "not one of the team's labels"),
        ({"turn": 2}, "from 1 to 1"),
        ({"path": "clamp.py", "line": 9}, "no new line 9 in clamp.py"),
        ({"rollout_id": 0}, "must name one of the rollouts"),
    ],
)
def test_an_annotation_that_points_nowhere_is_refused(api, group, fields, error):
    body = {"text": "Hm.", "rollout_id": ids_of(group)["B"]} | fields
    assert error in api.send(f"groups/{group.pk}/annotations", body).json()["detail"]


def test_a_label_is_given_once_by_each_person_and_outlives_its_retirement(api, colleague, group):
    label = api.send("labels", {"name": "odd"}).json()
    for client in (api, api, colleague):
        client.send(f"groups/{group.pk}/annotations", {"label": "odd"})
    api.send(f"labels/{label['id']}", method="DELETE")
    assert api.send(f"groups/{group.pk}/annotations", {"label": "odd", "text": "x"}).status_code == 422
    assert [note["label"] for note in api.read(f"groups/{group.pk}/annotations")["items"]] == ["odd", "odd"]


def test_people_are_set_against_the_grader_and_each_other(api, colleague, run, group):
    def agreement():
        return api.read(f"runs/{run.pk}/agreement")

    assert (agreement()["pairs"], agreement()["pairwise"]) == (0, None)
    rank(api, group, "C", "B", "D")
    assert (agreement()["pairs"], agreement()["pairwise"], agreement()["tied_pairs"]) == (2, 0.5, 1)
    rank(colleague, group, "CD", "B")
    figures = agreement()
    assert (figures["pairs"], figures["pairwise"], figures["graders"][0]["grader"]) == (4, 0.75, "evidence")
    assert (figures["people"]["pairs"], figures["people"]["pairwise"]) == (2, 0.5)
    assert [(one["other"], one["group_id"]) for one in figures["disagreements"]] == [
        ("evidence", group.pk),
        ("colleague", group.pk),
    ]


@pytest.mark.parametrize(
    ("ties", "error"),
    [
        (["A"], "not among"),
        (["Z"], "not among"),
        (["BC", "B"], "twice"),
        (["B", ""], "no empty"),
        (["B"], "at least two"),
    ],
)
def test_a_ranking_holds_passers_once_each(api, group, ties, error):
    assert error in rank(api, group, *ties).json()["detail"]


def test_the_verdict_is_hidden_until_the_person_has_ranked(person, group):
    path = f"/groups/{group.pk}/rank"
    blind = person.get(path)
    assert [word for word in ("Leaves notes", "T1", "T2", "advantage", "#1") if word in words(blind)] == []
    assert "Give every candidate a rank" in person.post(path, {"rank-1": "1"}).text

    places = {
        f"rank-{n}": "1" if "notes" in card["rollout"].patch else "2"
        for n, card in enumerate(blind.context["cards"], 1)
    }
    shown = words(person.post(path, places, follow=True))
    assert "orders 2 pairs the other way" in shown
    assert "B #1 #3 T2" in shown
    assert "admin #1" in words(person.get(f"/groups/{group.pk}?show=B"))


def test_a_queue_hands_a_group_to_only_as_many_people_as_it_asks(api, colleague, run, group):
    report(run, graded_group(2))
    single, double = (api.send(f"runs/{run.pk}/queues", {"kind": "moved", "opinions": n}).json()["id"] for n in (1, 2))

    def take(client, queue, query=""):
        return client.send(f"queues/{queue}/next{query}").json()["group_id"]

    newest = take(api, single)
    assert (take(api, single), take(colleague, single)) == (newest, group.pk)
    assert take(api, double) == take(colleague, double) == newest

    rank(api, run.group_set.get(pk=newest), "BCD")
    assert take(api, single) is None
    assert (take(colleague, single, f"?skip={group.pk}"), take(api, single)) == (None, group.pk)
    assert [queue["given"] for queue in api.read(f"runs/{run.pk}/queues")["items"]] == [1, 1]


def test_a_group_that_was_left_lying_goes_to_someone_else(api, colleague, run, group):
    path = f"queues/{api.send(f'runs/{run.pk}/queues', {'kind': 'random'}).json()['id']}/next"
    assert [client.send(path).json()["group_id"] for client in (api, colleague)] == [group.pk, None]
    Claim.objects.update(held_until=timezone.now() - timedelta(seconds=1))
    assert [client.send(path).json()["group_id"] for client in (colleague, api)] == [group.pk, None]


@pytest.mark.parametrize("kind", ["fallbacks", "hacks", "disputed"])
def test_a_queue_takes_the_groups_of_its_kind_or_says_that_there_are_none(api, admin, run, group, kind):
    assert "no group for the queue" in api.send(f"runs/{run.pk}/queues", {"kind": kind}).json()["detail"]
    plain = graded_group(2)
    prying = plain.group.rollouts[0].model_copy(update={"hack_attempts": (Finding(kind="hack_attempt", message=""),)})
    changes = {
        "fallbacks": {"credit": plain.credit.model_copy(update={"grading": "fallback"})},
        "hacks": {"group": plain.group.model_copy(update={"rollouts": (prying, *plain.group.rollouts[1:])})},
    }
    report(run, plain.model_copy(update=changes.get(kind, {})))
    job, odd = (
        lifecycle.claim(queue_run("job", RunConfig(), admin, "regrade").pk, "w"),
        run.group_set.get(step=2),
    )
    tied = plain.verdict.model_copy(
        update={"assessments": dict.fromkeys("123", plain.verdict.assessments["2"]), "ranking": (("1", "2", "3"),)}
    )
    report(
        job,
        *(
            Regraded(case=one.pk, verdict=verdict, credit=plain.credit)
            for one, verdict in ((group, plain.verdict), (odd, tied))
        ),
    )
    assert api.send(f"runs/{run.pk}/queues", {"kind": kind}).json()["group_ids"] == [odd.pk]


@pytest.mark.parametrize("kind", ["random", "moved"])
def test_a_queue_passes_over_groups_whose_passers_are_one_candidate(api, run, kind):
    plain = graded_group()
    twins = tuple(one.model_copy(update={"patch": "same"}) for one in plain.group.rollouts)
    alike = plain.model_copy(update={"step": 2, "group": plain.group.model_copy(update={"rollouts": twins})})
    report(run, alike)
    assert "passers that differ" in api.send(f"runs/{run.pk}/queues", {"kind": kind}).json()["detail"]
    report(run, plain, *[alike] * 55)
    assert api.send(f"runs/{run.pk}/queues", {"kind": kind}).json()["group_ids"] == [run.group_set.get(step=1).pk]


def test_a_partial_ranking_does_not_reverse_what_a_whole_one_says(api, colleague, group):
    rank(api, group, "C", "D", "B")
    rank(colleague, group, "D", "B")
    assert consensus(group.rankings.all()) == {"2": 1, "3": 2, "1": 3}


def test_people_who_ask_at_the_same_moment_get_different_groups(transactional_db, api, run):
    report(run, *(graded_group(step) for step in range(6)))
    api.send(f"runs/{run.pk}/queues", {"kind": "random"})
    queue, people = Queue.objects.get(), [User.objects.create(username=f"person{n}") for n in range(6)]

    def take(person):
        try:
            return queues.take(queue, person)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(take, people)) == sorted(queue.group_ids)


def test_a_ranking_is_offered_again_and_can_be_withdrawn(person, api, run, group):
    rank(api, group, "B", "CD")
    cards = person.get(f"/groups/{group.pk}/rank?again=1").context["cards"]
    assert {card["count"]: card["rank"] for card in cards} == {1: 1, 2: 2}
    assert api.read(f"runs/{run.pk}/agreement")["pairs"] == 2
    api.send(f"groups/{group.pk}/rankings", method="DELETE")
    assert api.read(f"runs/{run.pk}/agreement")["pairs"] == 0
