"""Only a ranking that was made without sight of the verdict counts as blind."""

import pytest
from django.core.management import call_command
from django.db import connection

from dashboard.review.rankings import consensus
from tests.dashboard.cases import mostly_slow
from tests.dashboard.samples import downloaded, graded_group, ids_of, report, words
from tests.dashboard.test_review import rank


@pytest.fixture
def group(run):
    report(run, graded_group())
    return run.group_set.get()


def rank_on_page(person, group, like_the_grader):
    path = f"/groups/{group.pk}/rank"
    form = person.get(f"{path}?again=1")
    cards = enumerate(form.context["cards"], 1)
    places = {f"rank-{n}": 1 + (("notes" in card["rollout"].patch) == like_the_grader) for n, card in cards}
    return words(form), words(person.post(path, places, follow=True))


def pairwise(api, run):
    figures = api.read(f"runs/{run.pk}/agreement")
    return {"all": figures["pairwise"]} | {name: figures[name]["pairwise"] for name in ("blind", "unknown", "seen")}


def test_ranking_again_leaves_the_blind_ranking_and_its_figures(person, api, run, group):
    before, after = rank_on_page(person, group, like_the_grader=True)
    assert ("will count as blind" in before, "and counts as blind" in after) == (True, True)
    before, after = rank_on_page(person, group, like_the_grader=False)
    assert pairwise(api, run) == {"all": 1, "blind": 1, "unknown": None, "seen": 0}
    assert ("will not count as blind" in before, "does not count as blind" in after) == (True, True)
    assert "B #3 #1 #3" in after
    tab = words(person.get(f"/runs/{run.pk}/review"))
    assert tab.index("with blind rankings") < tab.index("1.00") < tab.index("that are not blind")

    rank(api, group, "B", "C", "D")
    kept = api.read(f"groups/{group.pk}/rankings")["items"]
    assert [(one["blind"], one["sight"], len(one["order"])) for one in kept] == [(True, "blind", 2), (False, "seen", 3)]
    assert consensus(group.rankings.all()) == {"1": 1, "2": 2, "3": 3}


def test_a_ranking_that_is_sent_twice_is_one(api, group):
    assert rank(api, group, "CD", "B").json() == rank(api, group, "DC", "B").json()
    assert group.rankings.get().blind


def test_withdrawing_gives_no_second_blind_ranking(api, run, group):
    rank(api, group, "CD", "B")
    assert [api.send(f"groups/{group.pk}/rankings", method="DELETE").status_code for _ in range(2)] == [204, 404]
    assert rank(api, group, "B", "CD").json()["sight"] == "seen"
    assert pairwise(api, run) == {"all": None, "blind": None, "unknown": None, "seen": 0}


@pytest.mark.parametrize(
    ("path", "sight"),
    mostly_slow(
        [
            ("/groups/{group}", "seen"),
            ("/groups/{group}/parts/patch-{passer}/diff/0/1", "seen"),
            ("/groups/{group}/text?at=verdict.note", "seen"),
            ("/search?q=fixed", "seen"),
            ("/search/more?q=fixed", "seen"),
            ("/api/v1/groups/{group}", "unknown"),
            ("/api/v1/runs/{run}/groups", "unknown"),
            ("/api/v1/rollouts/{passer}", "unknown"),
            ("/api/v1/rollouts?q=fixed", "unknown"),
            ("/api/v1/runs/{run}/exports/rollouts.jsonl", "unknown"),
            ("/api/v1/runs/{run}/exports/curves.csv", "blind"),
            ("/api/v1/runs/{run}/groups?offset=1", "blind"),
            ("/api/v1/groups/{group}/candidates", "blind"),
            ("/groups/{group}/parts/candidate-{passer}/transcript/0/1", "blind"),
            ("/runs/{run}/task?source=demo&task=clamp+plain", "blind"),
            ("/search?q=plain&outcome=failed", "blind"),
        ],
        quick_every=5,
    ),
)
def test_whatever_shows_the_verdict_ends_blindness_for_that_person(person, api, colleague, run, group, path, sight):
    response = person.get(path.format(run=run.pk, group=group.pk, passer=ids_of(group)["B"]))
    assert response.status_code == 200
    text = downloaded(response).decode() if response.streaming else response.text
    assert sight != "blind" or not any(
        word in text for word in ("Leaves notes", "Repeats a call", 'tag T2"', 'tag T1"')
    )
    assert ("will not count as blind" in person.get(f"/groups/{group.pk}/rank").text) == (sight != "blind")
    assert [rank(client, group, "CD", "B").json()["sight"] for client in (api, colleague)] == [sight, "blind"]


def test_a_group_without_a_verdict_gives_away_only_others_rankings(person, api, colleague, run):
    report(run, *[graded_group().model_copy(update={"verdict": None, "credit": None})] * 2)
    bare, ranked = run.group_set.all()
    rank(colleague, ranked, "CD", "B")
    for group in (bare, ranked):
        person.get(group.get_absolute_url())
    assert [rank(api, group, "CD", "B").json()["blind"] for group in (bare, ranked)] == [True, False]


def test_a_program_ranks_blind_from_the_candidates(api, run, group):
    shown = api.read(f"groups/{group.pk}/candidates")["candidates"]
    order = [one["rollout_ids"] for one in sorted(shown, key=lambda one: len(one["patch"]))]
    api.send(f"groups/{group.pk}/rankings", {"order": order})
    assert pairwise(api, run) == {"all": 1, "blind": 1, "unknown": None, "seen": None}


def test_a_queue_hands_out_unseen_groups_first_and_counts_a_person_once(person, api, run, group):
    report(run, graded_group(2))
    queue = api.send(f"runs/{run.pk}/queues", {"kind": "moved", "opinions": 2}).json()
    person.get(f"/groups/{queue['group_ids'][0]}")
    assert api.send(f"queues/{queue['id']}/next").json()["group_id"] == queue["group_ids"][1] == group.pk
    rank(api, group, "CD", "B")
    rank(api, group, "B", "CD")
    assert api.read(f"runs/{run.pk}/queues")["items"][0]["given"] == 1


def test_a_partial_ranking_of_patches_that_are_no_diffs_is_compared_on_what_it_holds(person, api, run):
    finished = graded_group()
    rollouts = tuple(one.model_copy(update={"patch": "@@ -1 +1 @@\n"}) for one in finished.group.rollouts)
    report(run, finished.model_copy(update={"group": finished.group.model_copy(update={"rollouts": rollouts})}))
    rank(api, group := run.group_set.get(), "C", "B")
    shown = words(person.get(f"/groups/{group.pk}/rank"))
    assert ("orders these the same way" in shown, "B #2 #2" in shown) == (True, True)


@pytest.mark.slow
def test_a_ranking_from_before_sights_were_kept_keeps_its_figures_and_is_not_called_blind(api, run, group):
    rank(api, group, "CD", "B")
    connection.check_constraints()  # A table with checks pending cannot be altered.
    for target in ("0001", "0002"):
        call_command("migrate", "review", target, verbosity=0, skip_checks=True)
    rank(api, group, "B", "CD")
    assert pairwise(api, run) == {"all": 1, "blind": None, "unknown": 1, "seen": 0}
