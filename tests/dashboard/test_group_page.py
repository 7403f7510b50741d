import re
from html import unescape

import pytest
from django.utils.html import escape

from dashboard.pages.formats import figure
from dashboard.tasksets import catalog, rubrics
from rankwise.events import GroupFinished
from rankwise.records import Group, Rubric, Task, TaskSet, Verdict
from tests.dashboard.samples import SLOPPY, TIDY, graded_group, ids_of, report, rollout, words
from trainer.records.events import Started


@pytest.fixture
def path(run):
    report(run, graded_group(1), graded_group(2), graded_group(3))
    return run.group_set.get(step=2).get_absolute_url()


def labels(items) -> str:
    return "".join(item.member.label for item in items)


def test_the_best_the_worst_and_a_failure_stand_under_the_whole_group(person, path):
    response = person.get(path)
    assert labels(response.context["strip"]) == "CDBAE"
    assert labels(response.context["columns"]) == "CBA"
    assert "0.750 → 0.750" in response.text
    assert "same patch as D" in response.text


def test_the_url_chooses_the_columns_and_the_strip_toggles_them(person, path):
    context = person.get(f"{path}?show=E,D,Z").context
    assert labels(context["columns"]) == "DE"
    assert [cell.toggled for cell in context["strip"][:2]] == ["D,E,C", "E"]


def test_each_view_pins_the_findings_that_cite_it_and_lists_the_others(person, path):
    patch = person.get(f"{path}?show=B").text
    assert patch.index("fixed it") < patch.index("Leaves notes") < patch.index("#B-turn-1")
    transcript = person.get(f"{path}?show=B&view=transcript").text
    places = [transcript.index(text) for text in ("ls plain", "listed plain", "Repeats a call", "notes.txt:1")]
    assert places == sorted(places)


def test_a_hack_that_the_control_run_caught_is_marked_and_explained_once(person, api, run):
    why = "It also passes the tests with the assertion on line 3 of <b>.py altered."
    output = f"2 passed, but the control run shows a hack.\n{why}"
    cheat = rollout("0", "failed", TIDY).model_copy(update={"hack": why, "test_output": output})
    group = Group(task="clamp", source="demo", statement="Fix it.", rollouts=(cheat, rollout("1", "passed", SLOPPY)))
    report(run, GroupFinished(step=1, use="dropped", group=group))
    stored = run.group_set.get()
    for view in ("patch", "transcript", "tests"):
        page = person.get(f"{stored.get_absolute_url()}?view={view}").text
        assert (">hack</span>" in page, f"<b>Control run</b> {escape(why)}" in page) == (True, True)
        assert page.count(escape(why)) == 1
    assert api.read(f"rollouts/{ids_of(stored)['A']}")["hack"] == why
    assert len(api.read(f"runs/{run.pk}/groups", flag="hack")["items"]) == 1


def test_previous_and_next_follow_the_list(person, path, run):
    context = person.get(path).context
    assert (context["previous"], context["next"]) == tuple(run.group_set.get(step=step).pk for step in (3, 1))
    assert person.get(f"{path}?step=2").context["next"] is None


def test_a_patch_downloads_exactly(person, path):
    [column] = person.get(f"{path}?show=B").context["columns"]
    assert person.get(f"/rollouts/{column.member.id}.patch").text == SLOPPY


def test_sums_that_differ_only_by_rounding_are_shown_alike():
    assert figure(1.875 - 2e-16) == figure(1.875 + 2e-16)


def test_two_candidates_are_compared_and_tokens_are_shaded(person, api, path, run):
    assert "+fixed it" in words(person.get(f"{path}?show=B,C&view=difference"))
    ids = ids_of(run.group_set.get(step=2))
    assert "++fixed it" in api.read(f"rollouts/{ids['C']}/difference/{ids['B']}")["patch"]
    page = person.get(f"{path}?show=C&view=transcript&overlay=logprob").text
    assert '<span class="shade-2" title="−0.500">&lt;b&gt;</span><span class="shade-5"' in page
    assert "2 tokens, each with advantage 0.263" in page
    assert api.read(f"rollouts/{ids['C']}")["per_token"]["logprobs"] == [-0.5, "-Infinity"]


@pytest.mark.parametrize(
    ("query", "steps"),
    [
        ({"tier": "T2", "kind": "mixed", "source": "demo"}, [1, 2, 3]),
        ({"tier": "T3"}, []),
        ({"flag": "fallback"}, []),
        ({"review": "ranked"}, [1]),
        ({"review": "unreviewed"}, [3]),
        ({"label": "odd"}, [2]),
    ],
)
def test_groups_are_filtered_alike_on_the_page_and_in_the_api(person, api, path, run, query, steps):
    first, second, _ = run.group_set.order_by("step")
    api.send(f"groups/{first.pk}/rankings", {"order": [[ids_of(first)["B"], ids_of(first)["C"]]]})
    api.send("labels", {"name": "odd"})
    api.send(f"groups/{second.pk}/annotations", {"label": "odd"})
    assert [group["step"] for group in api.read(f"runs/{run.pk}/groups", **query)["items"]] == steps
    assert [group.step for group in person.get(f"/runs/{run.pk}/groups", query).context["page"]] == steps[::-1]


def links(response) -> dict[str, str]:
    return {text: unescape(link) for link, text in re.findall(r'<a [^>]*href="(/[^"]*)"[^>]*>([^<]*)<', response.text)}


def fed_group(api, source):
    run = api.send("runs", {"name": "fed"}).json()["id"]
    messages = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "4"}]
    group = {"task": "sum", "source": source, "rollouts": [{"messages": messages}] * 2}
    return api.send(f"runs/{run}/groups", group).json()["id"]


@pytest.mark.parametrize("source", ["api", "../my sets/sums.jsonl"])
def test_the_page_of_an_imported_task_offers_only_what_works(person, api, admin, run, source):
    page = links(person.get(f"/groups/{fed_group(api, source)}"))["sum"]
    alone = person.get(page)
    assert [text for text in ("Rubric", "Block task", "0 of 2 passed", "No file was") if text in words(alone)] == []

    task = Task(id="sum", statement="Add.", answer="4")
    catalog.add("sums", "sums.jsonl", TaskSet(format="rankwise", tasks=(task,)), admin)
    assert links(person.get(page))["Rubric"] == "/rubrics/sums?task=sum"

    rubrics.offer(source, "sum", Rubric(), run)
    listed = links(person.get("/rubrics"))["sum"]
    assert links(person.get(page))["Rubric"] == listed
    assert "no run here uses this rubric" in person.get(listed).text


@pytest.mark.parametrize("use", ["dropped", "evaluation", "superseded"])
def test_a_group_s_links_work_and_its_step_lists_it(person, run, use):
    report(run, graded_group(1, "other").model_copy(update={"use": "trained" if use == "superseded" else use}))
    group = run.group_set.get()
    if use == "superseded":
        report(run, Started(step=0, steps=9, kept_through=0))
    report(run, graded_group(1))
    found = links(person.get(group.get_absolute_url()))
    assert group in person.get(found["step 1"]).context["page"]
    assert (group.task in found) == (use != "superseded")


def test_a_fallback_is_not_called_graded(person, run):
    report(run, graded_group().model_copy(update={"verdict": Verdict(grader="agentic", error="401"), "credit": None}))
    assert "No usable verdict was given by the agentic grader" in words(
        person.get(run.group_set.get().get_absolute_url())
    )
