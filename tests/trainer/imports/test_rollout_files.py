import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calc import TASK, calc_group
from trainer.errors import InputError
from trainer.events import EventLog, GroupFinished, Logged
from trainer.imports import read_rollouts
from trainer.imports.reading import parse_rollouts
from trainer.records import Case

ITEMS = [
    {"type": "reasoning", "summary": []},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "call_id": "a", "name": "bash", "arguments": '{"command": "ls", "timeout": 5}'},
    {"type": "function_call", "call_id": "b", "name": "read", "arguments": "{broken"},
    {"type": "function_call_output", "call_id": "b", "output": "second"},
    {"type": "function_call_output", "call_id": "a", "output": "first"},
    {"type": "message", "role": "assistant", "content": "Done."},
]


def gym_row(task="lib__lib-1", index=0, **changes):
    request = {"input": [], "metadata": {"instance_id": task, "problem_statement": "Fix it."}}
    row = {"responses_create_params": request, "response": {"output": ITEMS}, "reward": 1.0, "model_patch": None}
    return row | {"_ng_rollout_index": index} | changes


def parse(*rows):
    return parse_rollouts("\n".join(map(json.dumps, rows)).encode(), "rollouts.jsonl")


def test_gym_calls_are_joined_to_their_outputs_by_id():
    first, last = parse(gym_row()).cases[0].group.rollouts[0].turns
    assert [(result.call.arguments, result.output) for result in first.results] == [
        ({"command": "ls", "timeout": "5"}, "first"),
        ({"unparsed": "{broken"}, "second"),
    ]
    assert (first.prose, last.text) == ("Looking.", "Done.")


@given(st.permutations([gym_row("a", 0), gym_row("a", 1, reward=0), gym_row("a", 10, mask_sample=True), gym_row("b")]))
def test_gym_rows_form_the_same_groups_in_any_order(rows):
    groups = {case.group.task: [(one.id, one.outcome) for one in case.group.rollouts] for case in parse(*rows).cases}
    assert groups == {"a": [("0", "passed"), ("1", "failed"), ("10", "broken")], "b": [("0", "passed")]}


def test_rows_with_the_same_number_stay_apart():
    assert [one.id for one in parse(gym_row(), gym_row()).cases[0].group.rollouts] == ["0", "1"]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["output", "type", "text"]), inner),
    max_leaves=4,
)


@given(st.sampled_from([*gym_row(), "resolved"]), json_values)
def test_a_gym_row_with_any_value_in_a_field_is_read_or_reported_by_line(key, value):
    imported = parse(gym_row("good"), gym_row("odd") | {key: value})
    assert len(imported.cases) + len(imported.problems) == 2
    assert all(problem.startswith("rollouts.jsonl, line 2: ") for problem in imported.problems)


def test_an_export_keeps_its_task_and_an_event_log_gives_its_groups(tmp_path):
    case = Case(group=calc_group(), task=TASK)
    (tmp_path / "export.jsonl").write_text(case.model_dump_json())
    log = EventLog(tmp_path / "events.jsonl")
    log.write(Logged(level="info", message="Hello."))
    log.write(GroupFinished(step=3, use="trained", group=case.group))
    assert read_rollouts([tmp_path / "export.jsonl", tmp_path]).cases == [case, Case(step=3, group=case.group)]


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ([], "holds no rollouts"),
        ([{"prompt": "x"}], "not a known rollout format. Found the fields prompt"),
        ([{"version": 2, "group": {}}], "Upgrade Rankwise"),
        ([{"group": {"task": "a"}}], 'line 1: "group.source": field required'),
        ([gym_row(reward=None)], "unknown whether it passed"),
    ],
)
def test_a_file_without_a_group_says_why(rows, error):
    with pytest.raises(InputError, match=error):
        parse(*rows)


@pytest.mark.skipif("RANKWISE_SAMPLES" not in os.environ, reason="needs the published files")
def test_the_published_gym_files_hold_a_group_of_five_each():
    imported = read_rollouts([Path(os.environ["RANKWISE_SAMPLES"], "rollouts", "nemo_gym")])
    assert [(len(case.group.rollouts), len(case.group.passers)) for case in imported.cases] == [(5, 4), (5, 4)]
    assert imported.problems == []
