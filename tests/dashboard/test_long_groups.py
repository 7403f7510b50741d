"""However long a group's rollouts are, its first view is small, and the rest comes on demand."""

import re
from html import unescape

import pytest
from playwright.sync_api import expect

from dashboard.accounts.access import sign_in_path
from dashboard.rollouts import listings
from rankwise.records import Finding, Message, Tokens, ToolCall, ToolResult, Transcript, Turn
from tests.dashboard.browsing import browser_page
from tests.dashboard.samples import graded_group, ids_of, report

MEGABYTE = 1_000_000
HUGE = "'" * 200_000 + "\nits end"  # Six times as long in HTML.


def turns(count, output="word " * 500 + "\n"):
    def turn(number):
        call = ToolCall(name="run", arguments={"a.b": f"ls {number}."})
        return Turn(text=f"turn {number}.", results=(ToolResult(call=call, output=f"{output}{number}.", ok=True),))

    return tuple(map(turn, range(1, count + 1)))


def new_file(lines):
    return f"--- /dev/null\n+++ b/a.txt\n@@ -0,0 +1,{lines} @@\n" + "".join(f"+row {n}.\n" for n in range(1, lines + 1))


def store(run, statement="Fix it.", findings=(), **changes):
    """Rollouts A to E, of which C has no patch. The grader's transcript is as long as theirs."""
    finished = graded_group(99)
    rollouts = [one.model_copy(update=changes) for one in finished.group.rollouts]
    rollouts[2] = rollouts[2].model_copy(update={"patch": ""})
    session = Transcript(aliases={}, prompt=rollouts[0].prompt, turns=rollouts[0].turns, stop_reason="submitted")
    judged = finished.verdict.assessments
    judged = judged | {"1": judged["1"].model_copy(update={"findings": findings})}
    verdict = finished.verdict.model_copy(update={"transcripts": (session,), "note": statement, "assessments": judged})
    group = finished.group.model_copy(update={"rollouts": tuple(rollouts), "statement": statement})
    report(run, finished.model_copy(update={"group": group, "verdict": verdict}))
    return run.group_set.get(step=99)


def addresses(html, kind):
    return [unescape(address) for address in re.findall(f'data-{kind}="([^"]*)"', html)]


def whole(person, path):
    """The page, with each block in the place of its button."""
    response = person.get(path)
    assert response.status_code == 200, path
    button = r'(?s)<p class="unsent[^>]* data-part="([^"]*)".*?</p>'
    return re.sub(button, lambda found: whole(person, unescape(found[1])), response.text)


HUGE_CALL = ToolResult(call=ToolCall(name="run", arguments={"a.b": HUGE}), output=HUGE, ok=True)
SHAPES = {
    "500 turns": {"turns": turns(500), "patch": new_file(1900)},
    "huge texts": {
        "turns": (Turn(text=HUGE, prose=HUGE, results=(HUGE_CALL,)), Turn(text=HUGE, feedback=HUGE)),
        "prompt": (Message(role="user", content=HUGE),),
        **dict.fromkeys(("patch", "test_output", "statement"), HUGE),
    },
    "many small things": {
        "turns": (Turn(text="", results=turns(1, "'" * 600)[0].results * 300),),
        "prompt": (Message(role="user", content="'" * 600),) * 300,
        "findings": tuple(Finding(kind="odd", message=f"{n}" + "'" * 600) for n in range(300)),
        "tokens": Tokens(ids=(), spans=((0, 8000),), logprobs=(-1,) * 8000, entropies=(), texts=("a",) * 8000),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_every_first_view_is_under_a_megabyte(person, run, shape):
    group = store(run, **SHAPES[shape])
    views = ["patch", "transcript", "transcript&overlay=logprob", "tests", "difference", "grader"]
    paths = [f"/groups/{group.pk}?show=A,B,C,D&view={view}" for view in views]
    responses = {path: person.get(path) for path in [*paths, f"/groups/{group.pk}/rank", group.task_url]}
    sizes = {path: len(one.content) for path, one in responses.items() if one.status_code == 200}
    assert [path for path in responses if sizes.get(path, MEGABYTE) >= MEGABYTE] == [], sizes


@pytest.mark.slow
def test_the_blocks_hold_every_turn_line_and_finding_once_and_in_order(person, run, monkeypatch):
    monkeypatch.setattr(listings, "PAGE_BYTES", 30_000)
    findings = (
        Finding(kind="odd", message="Late.", turn=59),
        Finding(kind="odd", message="Low.", path="a.txt", line=299),
    )
    output = "".join(f"test {number}.\n" for number in range(1, 6001))
    group = store(run, findings=findings, turns=turns(60), patch=new_file(300), test_output=output)
    for view, word, count in [
        ("transcript", "ls", 60),
        ("grader", "ls", 60),
        ("patch", "row", 300),
        ("tests", "test", 6000),
    ]:
        path = f"/groups/{group.pk}?show=B&view={view}"
        assert f"{word} {count}." not in person.get(path).text
        html = whole(person, path)
        assert re.findall(rf"{word} (\d+)\.", html) == [str(number) for number in range(1, count + 1)], view
        assert view == "grader" or (html.count("Late."), html.count("Low.")) == (1, 1)
    assert whole(person, f"/groups/{group.pk}?show=B,C&view=difference").count("row 300.") == 1
    blind = whole(person, f"/groups/{group.pk}/rank")
    assert (blind.count("ls 60."), blind.count("row 300."), "Late." in blind) == (2, 1, False)


def test_each_long_text_is_served_whole_as_plain_text(person, run):
    group = store(run, **SHAPES["huge texts"])
    for view in ("transcript", "grader"):
        found = addresses(person.get(f"/groups/{group.pk}?show=B&view={view}").text, "text")
        served = [person.get(address) for address in found]
        assert [(one["Content-Type"], one.text) for one in served] == [("text/plain; charset=utf-8", HUGE)] * 8


def test_an_address_of_nothing_is_not_found(person, run):
    group = store(run)
    own = ids_of(group)["B"]
    ends = ["text", "text?at=rollouts", f"text?at=rollouts.{own}.turns", f"text?at=rollouts.{own}.turns.9.text"]
    ends += ["text?at=verdict.seconds.x", "parts/grader-2/turns/0/1", "parts/patch-0/diff/0/1", "parts/patch/diff/0/1"]
    ends += [f"parts/patch-{own}/turns/0/1", f"parts/patch-{own}/diff/99/100", f"parts/x-{own}/text/0/1"]
    assert {end: person.get(f"/groups/{group.pk}/{end}").status_code for end in ends} == dict.fromkeys(ends, 404)


@pytest.mark.parametrize(
    ("query", "end"),
    [
        ("q=ls 30.", "transcript#B-turn-30"),
        ("q=^29\\.$&regex=true", "transcript#B-turn-29"),
        ("q=passed plain", "tests"),
        ("q=plain&part=prompt", "transcript#B-prompt"),
        ("q=fixed it", "patch"),
    ],
)
def test_a_hit_leads_to_its_turn(person, run, query, end):
    group = store(run, turns=turns(40, "line\n"))
    link = re.search(rf'href="(/rollouts/{ids_of(group)["B"]}/hits/[^"]*)"', person.get(f"/search?{query}").text)
    assert person.get(link[1]).url == f"/groups/{group.pk}?show=B&view={end}"


@pytest.fixture
def long_group(server, admin, api, run, monkeypatch):
    """A browser, and the links to the group, to a comment on a late turn, and to one on a late line."""
    monkeypatch.setattr(listings, "PAGE_BYTES", 60_000)
    group = store(run, turns=turns(130), patch=new_file(300))
    note = {"text": "Look.", "rollout_id": ids_of(group)["B"]}
    places = {"turn": 128}, {"path": "a.txt", "line": 290}
    links = [api.send(f"groups/{group.pk}/annotations", note | place).json()["url"] for place in places]
    with browser_page(server, sign_in_path(admin)) as page:
        yield page, group.get_absolute_url(), links


@pytest.mark.slow
def test_links_notes_and_keys_reach_what_is_not_loaded(long_group):
    page, group, links = long_group
    page.goto(f"{group}?view=transcript&show=B,D#B-turn-95")
    turn = page.locator("#B-turn-95")
    expect(turn).to_be_in_viewport()
    expect(page.locator("#B-turn-60, #D-turn-95")).to_have_count(0)
    turn.locator(".result summary").press("Enter")
    expect(turn.locator("[data-text]")).to_contain_text("word 95.")
    turn.get_by_role("button", name="Comment").press("Enter")
    page.keyboard.type("Here it goes wrong.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#B-turn-95 + .thread .note")).to_contain_text("Here it goes wrong.")

    for link, anchor in zip(links, ("#B-turn-128", ".line[data-line='290']"), strict=True):
        page.goto(link)
        expect(page.locator(f"{anchor} + .thread .note.linked")).to_be_in_viewport()

    page.goto(f"{group}/rank")
    card = page.locator(".candidate").first
    card.get_by_text("Transcript").press("Enter")
    card.locator(".transcript").get_by_role("button", name="Show all").first.press("Enter")
    expect(card.locator("section.turn")).to_have_count(130)
    laid_out = "all => all.filter(one => one.firstElementChild.checkVisibility({contentVisibilityAuto: true})).length"
    page.wait_for_function(f"() => ({laid_out})([...document.querySelectorAll('section.turn')]) < 65")
    for key in ("1", "2", "3", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("does not count as blind")).to_be_visible()


def test_a_statement_shows_its_code_apart_and_fetches_a_long_piece_on_demand(person, run):
    code = "add(1, 2)\n" * 300 + "the_end()"
    group = store(run, statement=f"It fails:\n\n```python\n{code}\n```\n\nWith:\n\n```text\n<No>\n```")
    for path in (f"/groups/{group.pk}", f"/groups/{group.pk}/rank"):
        shown = re.search(r'(?s)<div class="statement.*?<script', person.get(path).text)[0]
        assert '<div class="inset"><pre>&lt;No&gt;</pre>' in shown.replace("\n", "")
        assert not any(text in shown for text in ("```", "the_end"))
        assert [person.get(address).text for address in addresses(shown, "text")] == [code]
    assert "```" not in person.get(f"/runs/{run.pk}/groups").text
