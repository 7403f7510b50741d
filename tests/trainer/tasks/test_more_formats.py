"""Small rows written in each format, whose references must pass and whose starts must fail."""

import base64
import json
import os
import pickle
import zlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from rankwise.errors import InputError
from tests.saving import as_csv, as_parquet, as_zip, parse_tasks
from tests.serving import LocalServer
from tests.workers.harness import rankwise
from trainer.tasks import UnknownFormatError, dump_tasks, read_tasks
from trainer.verification.checking import check_tasks

SAMPLES = pytest.mark.skipif("RANKWISE_SAMPLES" not in os.environ, reason="RANKWISE_SAMPLES is not set")
DOUBLE, ECHO = "def double(x):\n    return 2 * x\n", "print(2 * int(input()))\n"
IO = json.dumps({"inputs": ["2\n"], "outputs": ["4\n"]})
ASKED = [{"role": "user", "content": "Double it."}]
ROWS = {
    "mbpp": {
        "task_id": 1,
        "prompt": "Double.",
        "code": DOUBLE,
        "test_imports": ["import math"],
        "test_list": ["assert math.isclose(double(2), 4)"],
    },
    "quixbugs": {
        "name": "double",
        "buggy_program": DOUBLE.replace("2", "3"),
        "docstring": "Doubles.",
        "solution": DOUBLE,
        "tests": "assert double(2) == 4",
    },
    "apps": {
        "problem_id": 7,
        "question": "Double.",
        "input_output": IO,
        "solutions": json.dumps([ECHO]),
        "starter_code": "",
    },
    "questions": {"question": "Twice 2?", "answer": "2 * 2 = 4\n#### 4"},
    "verl": {"data_source": "sums", "prompt": ASKED, "reward_model": {"ground_truth": "4", "style": "rule"}},
}
SWE = {
    "instance_id": "Team__tool-1",
    "repo": "team/tool",
    "problem_statement": "Broken.",
    "patch": "P",
    "FAIL_TO_PASS": '["t/test_a.py::test_x"]',
    "PASS_TO_PASS": [],
}


def read(*rows, **options):
    return parse_tasks("\n".join(map(json.dumps, rows)).encode(), "tasks.jsonl", **options)


@pytest.mark.parametrize("name", ROWS)
def test_a_format_is_told_by_its_fields_and_reads_alike_from_any_table(sandbox, name):
    task_set = read(ROWS[name])
    report = check_tasks(task_set, sandbox)
    assert (report.format, report.reference_passed, report.start_failed, report.problems) == (name, 1, 1, ())
    shouted = [{key.upper(): value for key, value in ROWS[name].items()}]
    for data in (
        as_parquet(shouted),
        as_csv(shouted, ";", title="Our tasks, March\n\n"),
        dump_tasks(task_set.tasks).encode(),
    ):
        assert parse_tasks(data, "tasks").tasks == task_set.tasks


def test_verl_holds_test_cases_as_json_inside_json():
    for truth in (IO, json.dumps(IO)):
        (task,) = read(ROWS["verl"] | {"reward_model": {"ground_truth": truth}}).tasks
        assert [(case.input, case.output) for case in task.cases] == [("2\n", "4\n")]


def test_livecodebench_s_packed_cases_are_read_without_running_the_pickle(tmp_path):
    def row(private):
        public = json.dumps([{"input": "[1]\n2", "output": "3", "testtype": "functional"}])
        packed = base64.b64encode(zlib.compress(pickle.dumps(private))).decode()
        return {
            "question_content": "Add.",
            "public_test_cases": public,
            "private_test_cases": packed,
            "metadata": '{"func_name": "add"}',
        }

    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    task_set = read(row(json.dumps([{"input": "[5]\n1", "output": "6", "testtype": "functional"}])), row(Touches()))
    assert [(case.input, case.visible) for case in task_set.tasks[0].cases] == [("[[1], 2]", True), ("[[5], 1]", False)]
    assert (len(task_set.problems), list(tmp_path.iterdir())) == (1, [])


def test_the_swe_family_gets_its_image_its_command_and_the_meaning_of_its_patch():
    gym = SWE | {"base_commit": "abc", "test_patch": ""}
    bench, smith = gym | {"environment_setup_commit": "abc"}, SWE | {"image_name": "smith/tool"}
    mimo = {
        "instance_id": "m",
        "docker_image": "mimo/tool",
        "cwd": "/app",
        "problem_statement": "Broken.",
        "test_command": "make test",
        "verifier_timeout_sec": 60,
    }
    wrapped = ROWS["verl"] | {"extra_info": {"instance_json": json.dumps(mimo)}}
    repos = [read(row).tasks[0].repo for row in (bench, gym, smith, wrapped)]
    assert [(repo.image, repo.patch, repo.setup_patch) for repo in repos] == [
        ("docker.io/swebench/sweb.eval.x86_64.team_1776_tool-1:latest", "P", ""),
        ("docker.io/xingyaoww/sweb.eval.x86_64.team_s_tool-1:latest", "P", ""),
        ("smith/tool", "", "P"),
        ("mimo/tool", "", ""),
    ]
    assert (repos[0].test_command, repos[3].cwd, repos[3].test_seconds) == ("python -m pytest t/test_a.py", "/app", 60)
    assert '"image"' in read(smith, smith | {"image_name": "--privileged"}).problems[0].message


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"Ask": "Twice 2?", "Gold": 4}, {"answer": "Gold"}),
        (
            {"Ask": "Double.", "Checks": ["assert double(2) == 4"], "Code": DOUBLE},
            {"tests": "Checks", "solution": "Code"},
        ),
        (
            {"Ask": "Double.", "In": "2", "Out": "4", "Code": ECHO},
            {"inputs": "In", "outputs": "Out", "solution": "Code"},
        ),
    ],
)
def test_any_other_table_is_read_once_its_columns_are_mapped(sandbox, row, columns):
    with pytest.raises(UnknownFormatError, match="Found the fields Ask"):
        read(row)
    report = check_tasks(read(row, columns={"statement": "Ask"} | columns), sandbox)
    assert (report.reference_passed, report.start_failed) == (1, 1)


def test_a_folder_for_each_task_reads_the_same_zipped_and_a_bad_one_costs_only_itself(sandbox, tmp_path):
    files = {
        "double/statement.md": "Fix double.",
        "double/files/calc.py": DOUBLE.replace("2", "3"),
        "double/reference/calc.py": DOUBLE,
        "double/hidden_tests/test_it.py": "from calc import double\ndef test_it():\n    assert double(2) == 4\n",
        "double/task.json": '{"held_out": true}',
        "untested/statement.md": "Nothing checks this.",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    task_set = read_tasks(tmp_path)
    assert [(task.id, task.target, task.held_out) for task in task_set.tasks] == [("double", "calc.py", True)]
    assert "untested/statement.md" in task_set.problems[0].message
    assert parse_tasks(as_zip(files), "tasks.zip").tasks == task_set.tasks
    assert check_tasks(task_set, sandbox).reference_passed == 1


SPLITS = {
    "main/train-0.jsonl": '{"question": "One?", "answer": 1}\n{"question": "TWO?", "answer": 2}\n',
    "main/test-0.jsonl": '{"question": "Two? ", "answer": 2}\n',
    "main/more.json": "[{",
    "README.md": "About.",
}


def test_test_files_beside_training_files_are_held_out_and_duplicates_across_them_are_named():
    task_set = parse_tasks(as_zip(SPLITS), "sums.zip")
    assert {task.statement: task.held_out for task in task_set.tasks} == {"Two?": True, "One?": False, "TWO?": False}
    broken, twin = (problem.message for problem in task_set.problems)
    assert broken.startswith("sums.zip/main/more.json, line 1: not valid JSON")
    assert "the same as the held-out task" in twin


class Hub(BaseHTTPRequestHandler):
    files = SPLITS | {"other/train.jsonl": ""}

    def do_GET(self):
        listing = json.dumps([{"type": "file", "path": path, "size": 1, "oid": "0"} for path in self.files])
        data = (listing if "/api/" in self.path else self.files[self.path.split("/", 6)[6]]).encode()
        is_known = "/team/sums/" in self.path
        data = data if is_known else b"{}"
        self.send_response(200 if is_known else 404)
        headers = {"ETag": f'"{zlib.crc32(data):040x}"', "X-Repo-Commit": "0" * 40, "Content-Length": len(data)}
        for name, value in (headers | ({} if is_known else {"X-Error-Code": "RepoNotFound"})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data * (self.command == "GET"))

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        """Keeps the test output quiet."""


def test_a_data_set_with_several_parts_asks_for_one(monkeypatch):
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: list(Hub.files))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(InputError, match="has several parts: main, other"):
        read_tasks("hf:team/sums")


@pytest.mark.slow
def test_a_data_set_is_fetched_by_name(from_the_hub):
    assert from_the_hub("hf:team/sums/main")["tasks"] == 3
    assert "has no data set team/none" in from_the_hub("hf:team/none")


@pytest.fixture
def from_the_hub(tmp_path):
    def check(name):
        done = rankwise(
            tmp_path,
            "check_tasks",
            name,
            "--json",
            HF_ENDPOINT=hub.origin,
            HF_HOME=str(tmp_path),
            HF_HUB_OFFLINE="0",
            HF_HUB_CACHE=str(tmp_path),
        )
        return done.stderr if done.returncode else json.loads(done.stdout)

    with LocalServer(Hub) as hub:
        yield check


@SAMPLES
@pytest.mark.parametrize(
    ("file", "name", "count", "passing"),
    [
        ("gsm8k.jsonl", "questions", 1319, 1319),
        ("verl_gsm8k.parquet", "verl", 1319, 1319),
        ("swe-bench-lite.json", "swe-bench", 5, 0),
    ],
)
def test_the_published_sets_hold_their_known_values(sandbox, file, name, count, passing):
    report = check_tasks(read_tasks(Path(os.environ["RANKWISE_SAMPLES"], "tasks", file)), sandbox)
    assert (report.format, report.tasks, report.reference_passed, report.not_runnable) == (
        name,
        count,
        passing,
        count - passing,
    )


@SAMPLES
def test_the_published_apps_rows_read_standard_input(sandbox):
    task_set = read_tasks(Path(os.environ["RANKWISE_SAMPLES"], "tasks", "apps.jsonl"))
    assert [(len(task.cases), task.function) for task in task_set.tasks] == [(1, "")] * 3
    assert check_tasks(task_set, sandbox).start_failed == 3


@pytest.mark.parametrize(("splits", "held_out"), [(["train", "Test"], [False, True]), (["test"] * 2, [False] * 2)])
def test_a_split_column_holds_rows_out_unless_it_names_them_all(splits, held_out):
    rows = [{"question": f"Twice {n}?", "answer": 2 * n, "split": split} for n, split in enumerate(splits)]
    assert [task.held_out for task in read(*rows).tasks] == held_out


def test_a_question_is_not_read_without_its_choices():
    task_set = read({"question": "Twice 2?", "answer": 4}, {"question": "Which?", "choices": ["x", "y"], "answer": 1})
    assert (len(task_set.tasks), "line 2: it is multiple choice" in task_set.problems[0].message) == (1, True)
