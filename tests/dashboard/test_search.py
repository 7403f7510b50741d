import pytest

from dashboard.search import queries, saved
from dashboard.search.models import SavedSearch
from tests.dashboard.samples import graded_group, report, words
from trainer.records.events import Started


@pytest.fixture
def found(api, run):
    report(run, graded_group(1), graded_group(2, "100% a_b\\c\nNext Line"))
    return lambda **query: "".join(
        f"{hit['step']}{hit['letter']}" for hit in api.read("rollouts", **query)["items"][::-1]
    )


@pytest.mark.parametrize(
    ("query", "hits"),
    [
        ({"q": "fixed it"}, "1B2B"),
        ({"q": "FIXED it"}, ""),
        ({"q": "FIXED it", "ignore_case": True}, "1B2B"),
        ({"q": "0% a_b\\c", "outcome": "failed"}, "2A"),
        ({"q": "f%t"}, ""),
        ({"q": "fixed.it"}, ""),
        ({"q": "min(x", "tier": "T1", "step": 2}, "2C2D"),
        ({"q": "listed", "part": "patch"}, ""),
        ({"q": "run ls plain", "part": ["calls", "patch"], "outcome": "broken"}, "1E"),
        ({"q": r"^\+fixed\b.it$", "regex": True}, "1B2B"),
        ({"q": r"(?i)^next (l)ine", "regex": True, "outcome": "failed"}, "2A"),
        ({"q": "fixed", "run": 0}, ""),
        ({"q": "\0"}, ""),
    ],
)
def test_a_search_finds_literal_text_or_a_pattern_where_it_is_told_to(found, query, hits):
    assert found(**query) == hits


def test_hits_are_highlighted_in_their_line(person, api, found, run):
    (hit, _) = api.read("rollouts", q="fi.ed", regex=True)["items"]
    assert hit["excerpts"] == [{"part": "patch", "before": "+", "hit": "fixed", "after": " it"}]
    assert "+<mark>fixed</mark> it" in person.get(f"/runs/{run.pk}/search?q=fixed").text


def test_a_broken_pattern_is_explained_and_not_saved(person, api, found, run):
    assert "parentheses () not balanced" in person.get("/search?q=(a&regex=true").text
    assert api.send(f"runs/{run.pk}/searches", {"q": "(a", "regex": True}).status_code == 422
    assert not SavedSearch.objects.exists()


def test_a_slow_pattern_is_cut_off_with_a_message(person, api, run, monkeypatch):
    monkeypatch.setattr(queries, "MAX_SECONDS", 0.2)
    report(run, graded_group(1, "a" * 3001 + "c"))
    slow = {"q": r"^(a*)(a*)(a*)(a*)\4\3\2\1c", "regex": "true"}
    assert "This search is a slow one" in person.get("/search", slow).text
    assert "cut off after 0.2 seconds" in person.get("/search/more", slow).text
    assert "cut off" in api.read("rollouts", **slow)["detail"]
    monkeypatch.setattr(queries, "MAX_SECONDS", 60)
    assert api.read("rollouts", q="fixed it")["count"] == 1


@pytest.mark.parametrize(("size", "wanted", "seconds"), [(1, 50, 0), (4, 1, 60), (7, 3, 0), (1000, 50, 60)])
def test_a_search_in_slices_finds_what_one_query_does(run, monkeypatch, size, wanted, seconds):
    monkeypatch.setattr(queries, "SLICE_ROLLOUTS", size)
    monkeypatch.setattr(queries, "QUICK_SECONDS", seconds)
    report(run, *map(graded_group, range(4)))
    search = queries.Search(q="min(x")
    pieces = [queries.scan(search, run, None, wanted)]
    while pieces[-1].before:
        pieces.append(queries.scan(search, run, pieces[-1].before, wanted))
    assert [rollout for piece in pieces for rollout, _ in piece.hits] == list(search.rollouts())
    assert search.rollouts().count() == 12
    assert [piece.share for piece in pieces] == sorted({piece.share for piece in pieces} | {1})


def test_a_saved_search_is_a_curve_that_grows_and_forgets_superseded_steps(person, api, run, monkeypatch):
    report(run, graded_group(1), graded_group(2, "needle"), graded_group(2))
    search = api.send(f"runs/{run.pk}/searches", {"q": "needle", "outcome": "failed"}).json()
    assert (search["curve"]["steps"], search["curve"]["shares"]) == ([1, 2], [0, 0.1])
    assert (search["curve"]["first_step"], search["curve"]["mean_advantage"]) == (2, -0.75)
    assert "needle 1 2 −0.750 of 1 trained on Too few" in words(person.get(f"/runs/{run.pk}/search"))

    monkeypatch.setattr(saved, "BATCH_GROUPS", 1)
    report(run, Started(step=1, steps=9, kept_through=1), graded_group(2), graded_group(3, "needle"))
    behind, caught_up = (api.read(f"searches/{search['id']}")["curve"] for _ in range(2))
    assert (behind["complete"], caught_up["complete"]) == (False, True)
    assert (caught_up["shares"], caught_up["advantages"], caught_up["first_step"]) == (
        [0, 0, 0.2],
        [None, None, -0.75],
        3,
    )
    assert person.get(f"/runs/{run.pk}/searches.json").json()["series"][1]["steps"] == [3]
