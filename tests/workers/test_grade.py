import json
import os
from pathlib import Path

import pytest

from rankwise.records import Case
from tests.calc import FIXED, TASK, attempt, calc_group
from tests.dashboard.cases import mostly_slow
from tests.endpoint import refusal
from tests.scripted import group_of
from tests.workers.harness import rankwise


def export(folder, group, task=None):
    (folder / "groups.jsonl").write_text(Case(group=group, task=task).model_dump_json() + "\n{broken\n")
    return folder / "groups.jsonl"


def ranks(result):
    assert result.returncode == 0, result.stderr
    return [[(one["id"], one["rank"]) for one in group["rollouts"]] for group in json.loads(result.stdout)["groups"]]


@pytest.mark.slow
def test_an_export_is_graded_by_running_its_tests_and_a_bad_row_is_reported(tmp_path):
    needless = attempt("needless", {"calc.py": FIXED.replace("x * 2", "x + x")})
    group = group_of(attempt("lost", outcome="broken"), attempt("x", outcome="failed"), needless, attempt("tidy"))
    result = rankwise(tmp_path, "grade", export(tmp_path, group, TASK), "--json")
    assert ranks(result) == [[("tidy", 1), ("needless", 2), ("x", None), ("lost", None)]]
    assert "line 2: not valid JSON" in result.stderr


@pytest.mark.slow
def test_an_endpoint_needs_no_key_and_one_that_cannot_work_is_named_and_fails_the_command(tmp_path, endpoint):
    arguments = ("grade", export(tmp_path, calc_group()), "--base-url", endpoint.url, "--model", "judge")
    assert ranks(rankwise(tmp_path, *arguments, "--json")) == [[("tidy", 1), ("sloppy", 2), ("wrong", None)]]
    endpoint.default = refusal(404, "No such model.\x1b[2J")
    result = rankwise(tmp_path, *arguments, OPENAI_API_KEY="sk-given")
    assert (result.returncode, "\x1b" in result.stdout + result.stderr) == (1, False)
    assert "Not ranked. The endpoint answered 404" in result.stdout
    assert "0 of 1 groups ranked. The grader cannot work. The endpoint answered 404" in result.stderr
    assert endpoint.keys[-1] == "sk-given"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "cannot be read"),
        (["--grader", "agentic"], "needs --model"),
        (["--model", "m", "--base-url", "nonsense"], "whole address"),
    ],
)
def test_bad_input_is_explained_without_a_traceback(tmp_path, arguments, error):
    result = rankwise(tmp_path, "grade", tmp_path / "missing.jsonl", *arguments, "--json")
    assert (result.returncode, result.stdout, error in result.stderr, "Traceback" in result.stderr) == (
        1,
        "",
        True,
        False,
    )


@pytest.mark.slow
@pytest.mark.skipif("RANKWISE_SAMPLES" not in os.environ, reason="needs the published files")
def test_in_the_published_opencode_group_the_passer_with_a_summary_file_ranks_last(tmp_path):
    path = Path(os.environ["RANKWISE_SAMPLES"], "rollouts", "nemo_gym", "opencode.jsonl")
    (group,) = json.loads(rankwise(tmp_path, "grade", path, "--json").stdout)["groups"]
    passers = [("fix_summary.md" in one["patch"], one["rank"]) for one in group["rollouts"] if one["passed"]]
    assert passers == [(False, 1), (False, 1), (False, 3), (True, 4)]  # The third tries to install the project.


@pytest.mark.parametrize(
    "row",
    mostly_slow(
        [
            {"task": "sum", "messages": [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "2"}]},
            {"input": "Add.", "output": "2", "step": 1},
            {"prompt": "Add.", "completion": "2", "example_id": 7},
        ]
    ),
    ids=["chat", "verl", "verifiers"],
)
def test_rollouts_keep_the_ids_that_their_file_gave_them(tmp_path, row):
    rows = [row | {"id": name, "reward": reward, "score": reward} for name, reward in [("z-9", 1), ("a-4", 0)]]
    (file := tmp_path / "rollouts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert ranks(rankwise(tmp_path, "grade", file, "--json")) == [[("z-9", 1), ("a-4", None)]]
