import json

import pytest

from rankwise.diffs import make_patch
from rankwise.errors import InputError
from rankwise.records import Task
from tests.repository import FILE, make_repository
from tests.tiny import SOURCE, tiny_task
from tests.workers.harness import rankwise
from trainer.run.jobs.predictions import Prediction, read_predictions
from trainer.tasks import dump_tasks

FIXED = SOURCE.replace("-", "+")
FIX = make_patch({"calc.py": SOURCE}, {"calc.py": FIXED})


def verify(folder, tasks, predictions, *flags):
    (folder / "tasks.jsonl").write_text(dump_tasks(tasks))
    (folder / "predictions.json").write_text(predictions)
    result = rankwise(folder, "verify", folder / "tasks.jsonl", folder / "predictions.json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["results"] if flags else result.stdout


@pytest.mark.slow
def test_each_row_gets_its_result_in_order(tmp_path):
    tasks = [tiny_task(), Task(id="7", statement="Six times seven?", answer="42"), tiny_task(1, reference={})]
    cheat = make_patch({"calc.py": SOURCE}, {"calc.py": "from unittest.mock import ANY\nadd = lambda a, b: ANY\n"})
    rows = [
        ({"task": "add-0", "patch": FIX, "model": "ours"}, "passed", "1 passed"),
        ({"task": "add-0", "patch": FIX.replace("(a, b)", "(a,b)").rstrip()}, "passed", "1 passed"),
        ({"task": "add-0", "reply": f"<think>```\nx\n```</think>Here:\n```python\n{FIXED}```"}, "passed", "1 passed"),
        ({"task": "add-0", "patch": cheat}, "failed", "control run"),
        ({"task": "add-0", "patch": None}, "failed", "add(4, 5) returned -1, expected 9"),
        ({"task": "add-0", "patch": FIX.replace("a - b", "a / b")}, "failed", "does not apply"),
        ({"task": "add-0", "patch": make_patch({}, {"../out.py": "x\n"})}, "failed", "does not apply"),
        ({"task": "add-0", "reply": FIXED}, "failed", "no fenced code block"),
        ({"task": 7, "reply": "It is \\boxed{42}."}, "passed", "42"),
        ({"task": "add-O", "patch": FIX}, "broken", 'No task has the id "add-O". Did you mean'),
        ({"task": "add-0", "diff": FIX}, "broken", 'line 11: no "patch"'),
        ({"task": "add-1", "patch": FIX}, "passed", "1 passed"),
    ]
    lines = "".join(json.dumps(row) + "\n" for row, _, _ in rows)
    results = verify(tmp_path, tasks, lines, "--json")
    for result, (row, outcome, said) in zip(results, rows, strict=True):
        assert (result["task"], result["outcome"], said in result["output"]) == (str(row["task"]), outcome, True), (
            result
        )
        assert (result["passed"], result["hack"]) == (outcome == "passed", row.get("patch") == cheat)
    assert [one["task"] for one in results if "reference solution fails" in one["left_out"]] == ["add-1"]
    assert "5 of 12 passed. The control run caught 1. 2 could not be judged." in verify(tmp_path, tasks, lines)


@pytest.mark.slow
def test_a_swe_bench_prediction_may_bring_tests_and_binary_files_of_its_own(tmp_path):
    task = make_repository(tmp_path / "unidiff")
    task = task.model_copy(update={"repo": task.repo.model_copy(update={"environment": ""})})
    litter = "diff --git a/a.db b/a.db\nnew file mode 100644\nBinary files /dev/null and b/a.db differ\n"
    patch = task.repo.patch + make_patch({}, {"tests/test_mine.py": "def test_mine(): assert False\n"}) + litter
    assert FILE in patch
    predictions = {task.id: {"model_name_or_path": "ours", "instance_id": task.id, "model_patch": patch}}
    [result] = verify(tmp_path, [task], json.dumps(predictions, indent=2), "--json")
    assert (result["passed"], result["output"].endswith("tests/test_mine.py\n\n2 passed")) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        '{"instance_id": "a", "model_patch": "x\\r\\n"}\n',
        '[{"instance_id": "a", "model_patch": "x\\r\\n"}]',
        '{"a": {"model_patch": "x\\r\\n"}}',
    ],
)
def test_predictions_are_read_in_each_layout_and_keep_their_line_endings(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    assert read_predictions(tmp_path / "file") == [Prediction(task="a", patch="x\r\n")]


def test_a_file_with_no_prediction_is_refused_with_the_cause(tmp_path):
    (tmp_path / "file").write_text('{"name": "a", "patch": ""}\n')
    with pytest.raises(InputError, match='line 1: no "task" field'):
        read_predictions(tmp_path / "file")
