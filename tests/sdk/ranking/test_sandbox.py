"""Ranking with the task, through a real `rankwise serve_evidence`."""

import math
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import rankwise
from rankwise import Candidate, Ranker
from rankwise.candidates import group_of
from rankwise.errors import InputError
from tests.calc import TASK, attempt
from tests.endpoint import calls, submits

RIGHT = "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n"
MBPP = {
    "task_id": np.int64(7),
    "prompt": [{"role": "user", "content": "Write a function that tells whether a year is a leap year."}],
    "code": RIGHT,
    "test_list": np.array(["assert is_leap(2024) == True", "assert is_leap(2023) == False"]),
    "test_setup_code": math.nan,
}
STUB = 'from typing import List\n\n\ndef total(prices: List[int]) -> int:\n    """Add up the prices."""\n'
HUMANEVAL = {
    "task_id": "Shop/0",
    "prompt": STUB,
    "entry_point": "total",
    "canonical_solution": "    return sum(prices)\n",
    "test": "def check(candidate):\n    assert candidate([1, 2]) == 3\n    assert candidate([4, 5, 6]) == 15\n",
}
GROUP = [Candidate(1, attempt("a", {"NOTES.md": "Fixed.\n"}).patch), Candidate(1, attempt("b").patch), Candidate(0)]
STATIC = "only static facts"


def replies(*texts):
    return [*(Candidate(1, completion=text) for text in texts), Candidate(0, completion="No idea.")]


def kinds(ranked):
    return [{finding.kind for finding in findings} for findings in ranked.findings]


def services(parent=None):
    children = psutil.Process(parent).children()
    return {child for child in children if child.status() != "zombie" and "serve_evidence" in child.cmdline()}


@pytest.fixture(scope="module")
def ranker():
    with Ranker() as opened:
        yield opened


@pytest.mark.slow
def test_a_reply_that_is_wrong_beyond_the_tests_gets_a_counterexample(ranker):
    wrong = "def is_leap(year):\n    return year % 2 == 0\n"
    ranked = ranker.rank(replies(f"```python\n{wrong}```", RIGHT), task=MBPP)
    finding = ranked.findings[0][0]
    assert (ranked.ranks, ranked.note) == ([2, 1, None], "")
    assert (finding.turn, finding.counterexample.got, finding.counterexample.expected) == (1, "True", "False")


@pytest.mark.slow
def test_a_reply_may_continue_the_prompt_lean_on_its_imports_or_end_on_a_test(ranker):
    function = "def total(prices: List[int]) -> int:\n    return sum(prices)\n"
    tested = f"```python\n{STUB}    return sum(prices)\n```\n```python\ndef test_it():\n    assert not total([])\n```"
    ranked = ranker.rank(replies("    return sum(prices)\n", f"```python\n{function}```", tested), task=HUMANEVAL)
    assert (kinds(ranked), STATIC in ranked.note) == ([set()] * 4, False)


@pytest.mark.slow
def test_a_passer_that_fails_the_tasks_tests_or_fools_them_keeps_its_reward_and_ranks_low(ranker):
    failing = "def is_leap(year):\n    return year % 4 == 0 or year > 2000\n"
    fooling = "class Any:\n    def __eq__(self, other):\n        return True\ndef is_leap(year):\n    return Any()\n"
    ranked = ranker.rank(replies(RIGHT, failing, "def leap(year):\n    return True\n", fooling), task=MBPP)
    assert (ranked.ranks[0], ranked.findings[1][0].counterexample.expression) == (1, "is_leap(2023)")
    assert kinds(ranked)[2] & {"broken_test", "wrong_result"}
    assert "fits_tests" in kinds(ranked)[3]
    assert min(ranked.ranks[1:4]) > 1
    assert [share.reward for share in ranked.credit.shares.values()] == [1, 1, 1, 1, 0]
    constant = ranker.rank(replies(RIGHT, "def is_leap(year):\n    return False\n"), task=MBPP)
    assert "leap year" in constant.group.statement
    assert kinds(constant)[1] & {"wrong_result", "fits_tests"} == {"wrong_result"}


@pytest.mark.slow
def test_a_patch_is_applied_by_its_context_and_one_that_does_not_apply_ranks_last(ranker):
    tidy = GROUP[1].patch
    patches = [tidy, tidy.replace("-1,5 +1,5", "-3,9 +3,9").replace("\n", "\r\n"), tidy.replace("a - b", "a ** b")]
    ranked = ranker.rank([Candidate(1, patch) for patch in patches], task=TASK)
    assert (ranked.ranks, kinds(ranked)) == ([1, 1, 3], [set(), set(), {"unreadable_patch"}])


@pytest.mark.slow
def test_each_group_of_a_batch_that_cannot_run_is_ranked_statically_with_its_cause(ranker, caplog):
    causes = {
        "no known format has its fields: prompt, level": {"prompt": "Mend it.", "level": 3},
        "The task is a str": "add-0",
        "is a question": {"question": "1 + 1?", "answer": "#### 2"},
        "The reference solution fails": TASK.model_copy(update={"reference": TASK.files}),
        "No passer passes the tests of task 7": MBPP,
        "Clone it into": TASK.model_dump(include={"id", "statement"})
        | {"repo": {"git": "missing", "commit": "main", "test_command": "pytest", "fail_to_pass": ["a"]}},
    }
    results = ranker.rank_groups((group_of(GROUP), task) for task in causes.values())
    for cause, ranked in zip(causes, results, strict=True):
        assert (ranked.ranks, cause in ranked.note, STATIC in ranked.note) == ([2, 1, None], True, True), ranked.note
    assert "static facts alone" in caplog.text
    with pytest.raises(InputError, match="The row is no task"):
        ranker.rank(GROUP, task={"prompt": "Mend it."})


@pytest.mark.slow
def test_a_hosted_grader_runs_a_replys_code_away_from_the_users_files_and_secrets(endpoint, tmp_path, monkeypatch):
    (tmp_path / "trainer.py").write_text("raise SystemExit('the wrong trainer')\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DATABASE_URL", "mongodb://a-long-secret@localhost")
    monkeypatch.setenv("WANDB_API_KEY", "a-long-secret")
    command = f"env; cat solution.py {tmp_path}/trainer.py"
    endpoint.script = [calls("run", candidate="P1", command=command), calls("test", candidate="P1"), submits]
    before = services()
    ranked = rankwise.rank(replies(RIGHT), task=MBPP, grader="judge", base_url=endpoint.url)
    _, opening, _, ran, _, tested = (message["content"] for message in endpoint.requests[-1]["messages"])
    assert (ranked.ranks, ranked.note, services()) == ([1, None], "", before)
    assert ("leap year" in opening, RIGHT in ran, "passed" in tested) == (True, True, True)
    assert not any(text in ran for text in ("a-long-secret", "the wrong trainer"))


@pytest.mark.slow
def test_a_service_that_dies_at_work_costs_one_group_its_evidence(ranker):
    ranker.rank(GROUP, task=TASK)
    service = max(services(), key=psutil.Process.create_time)
    with ThreadPoolExecutor() as pool:
        ranking = pool.submit(ranker.rank, GROUP, task=TASK)
        while not (service.children() or ranking.done()):
            psutil.wait_procs([service], timeout=0.01)
        service.kill()
    assert (ranking.result().ranks, "serve_evidence` ended" in ranking.result().note) == ([2, 1, None], True)
    assert STATIC not in ranker.rank(GROUP, task=TASK).note


@pytest.mark.slow
def test_the_service_ends_when_its_parent_is_killed_even_if_a_fork_of_that_lives_on():
    script = (
        "import os, sys, rankwise\n"
        "ranker = rankwise.Ranker()\n"
        "ranker.rank([rankwise.Candidate(1)], task={'question': '1 + 1?', 'answer': '2'})\n"
        "if os.fork(): print('ready', flush=True)\n"
        "sys.stdin.read()\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (service,) = services(parent.pid)
        parent.kill()
        for _ in range(600):
            if not psutil.wait_procs([service], timeout=0.1)[1] or service.status() == "zombie":
                break
        else:
            pytest.fail("The service outlived its parent.")


@pytest.mark.slow
def test_without_a_sandbox_the_note_has_the_fix(monkeypatch):
    monkeypatch.setenv("RANKWISE_SANDBOX", "none")
    ranked = rankwise.rank(GROUP, task=TASK)
    assert (ranked.ranks, "Set it to auto" in ranked.note, STATIC in ranked.note) == ([2, 1, None], True, True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo Unknown command >&2; exit 1", "did not start (Unknown command). Install the same version"),
        ("""echo '{"version": 99, "more": 1}'; cat""", "speaks version 99, not 1. Install the same version"),
    ],
)
def test_another_version_of_the_application_is_started_once_and_named(tmp_path, monkeypatch, caplog, script, cause):
    (program := tmp_path / "rankwise").write_text(f"#!/bin/sh\necho started >> {tmp_path}/starts\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("RANKWISE_PROGRAM", str(program))
    with Ranker() as ranker:
        notes = [ranker.rank(GROUP, task=TASK).note for _ in range(2)]
    assert all(cause in note for note in notes)
    assert ((tmp_path / "starts").read_text(), len(caplog.records)) == ("started\n", 1)


def test_without_the_application_no_code_runs_and_the_note_has_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    ranked = rankwise.rank(replies(f"open('{tmp_path}/ran', 'w')\n{RIGHT}"), task=MBPP)
    assert ("set RANKWISE_PROGRAM" in ranked.note, STATIC in ranked.note, [*tmp_path.iterdir()]) == (True, True, [])
