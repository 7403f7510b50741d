import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankwise.errors import InputError
from tests.saving import parse_tasks
from trainer.tasks import read_tasks

quick = settings(max_examples=150)

ROWS = [
    {"id": name, "statement": "Café\u2028menu", "files": {}, "hidden_tests": {"t.py": "def test_a(): pass"}}
    for name in "abc"
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
TEXT = "\n".join(LINES) + "\n"
SAVED = {
    "gzip": gzip.compress(TEXT.encode()),
    "bom": TEXT.encode("utf-8-sig"),
    "joined boms": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without bom": TEXT.encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "blank lines": ("\n \n" + "\n\n".join(LINES)).encode(),
    "array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2).encode(),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_how_a_file_was_saved_makes_no_difference(form):
    task_set = parse_tasks(SAVED[form], "tasks.jsonl")
    assert task_set == parse_tasks(TEXT.encode(), "tasks.jsonl")
    assert [(task.id, task.statement) for task in task_set.tasks] == [(row["id"], row["statement"]) for row in ROWS]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[1][:30], "not valid JSON"),
        ('{"id": ', "not valid JSON"),
        ('{"id": ' + "[" * 100_000, "not valid JSON"),
        ("17", "not a JSON object"),
        ("1, 2, 3", "not a JSON object"),
        (LINES[0], 'the id "a" is already used on line 1'),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_row_is_named_and_the_rest_kept(line, cause):
    task_set = parse_tasks(f"{LINES[0]}\n\n{line}\n{LINES[2]}".encode(), "tasks.jsonl")
    assert [task.id for task in task_set.tasks] == ["a", "c"]
    [problem] = task_set.problems
    assert problem.message.startswith(f"tasks.jsonl, line 3: {cause}")


def test_a_row_of_an_array_is_named_by_its_first_line():
    [problem] = parse_tasks(f"[\n{LINES[0]},\n\n{{\n}}]".encode(), "tasks.json").problems
    assert problem.message.startswith("tasks.json, line 4: ")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "holds no tasks"),
        (b"[]", "holds no tasks"),
        (b"Just some words.\n", "line 1: neither JSON nor a table"),
        (b'[\n{"id": 1},\n{', "line 3: not valid JSON"),
        (b'{"ask": "?", "answer": "4"}', "not a known task format. Found the fields ask, answer"),
        (b'{"id": "a", "statement": "b"}', 'line 1: "hidden_tests" holds no test'),
        (b'{}\n{"id": "caf\xe9"}', "line 2: not UTF-8 text"),
        (SAVED["gzip"][:-9], "cut short"),
        (b"PAR1\x15", "Parquet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=f"^tasks.jsonl.*{cause}"):
        parse_tasks(data, "tasks.jsonl")


@pytest.mark.parametrize(("name", "cause"), [("missing.jsonl", "cannot be read"), (".", "holds no tasks")])
def test_a_path_without_tasks_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_tasks(tmp_path / name)


@quick
@given(st.sampled_from(sorted(SAVED)), st.integers(0, 400), st.integers(0, 20), st.binary(max_size=4))
def test_damaged_bytes_give_tasks_or_a_message(form, start, length, noise):
    try:
        found = parse_tasks(SAVED[form][:start] + noise + SAVED[form][start + length :], "tasks.jsonl")
    except InputError as error:
        messages = [str(error)]
    else:
        messages = [problem.message for problem in found.problems]
        if form in ("bom", "crlf") and start > len(LINES[0].encode()) + 5:  # The damage lies below the first row.
            assert found.tasks[0].id == "a"
    assert all(message.startswith("tasks.jsonl") for message in messages)


HUMANEVAL = {
    "task_id": "a",
    "prompt": "def f():\n",
    "entry_point": "f",
    "canonical_solution": "    return 1\n",
    "test": "def check(f): pass",
}
EXAMPLES = [
    ROWS[0] | dict.fromkeys(("version", "target", "reference", "faulty_lines", "demonstrations", "visible_tests")),
    HUMANEVAL,
    HUMANEVAL | {"buggy_solution": "    return 2\n", "example_test": ""},
    {"task_id": "a", "text": "One.", "code": "def f(): pass", "test_list": ["assert f()"], "test_setup_code": ""},
]
KEYS = st.sampled_from(["a.py", "messages", "replies", "role", "content", "calls", "tool_calls", "origin", "\ud800"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["assistant", "\ud800", "\0"]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=6,
)


@quick
@given(st.data(), st.sampled_from(EXAMPLES), VALUES)
def test_any_value_in_any_field_costs_at_most_its_own_row(data, row, value):
    changed = row | {"id" if "id" in row else "task_id": "b"} | {data.draw(st.sampled_from(sorted(row))): value}
    task_set = parse_tasks(f"{json.dumps(row)}\n{json.dumps(changed)}".encode(), "tasks.jsonl")
    assert task_set.tasks[0] == parse_tasks(json.dumps(row).encode(), "tasks.jsonl").tasks[0]
    assert len(task_set.tasks) + len(task_set.problems) == 2
    assert task_set.model_dump_json()
