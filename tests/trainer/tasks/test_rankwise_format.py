import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankwise.agent.tools import MULTI_TURN_TOOLS
from rankwise.errors import InputError
from rankwise.records import Demonstration, Reply, Task, ToolCall
from tests.saving import parse_tasks
from trainer.tasks import dump_tasks
from trainer.verification.checking import check_tasks

TESTS = {"test_calc.py": "def test_x(): pass"}
ROW = {"version": 1, "id": "a", "statement": "Fix it.", "files": {"calc.py": "x = 1\n"}, "hidden_tests": TESTS}


def read(**changes):
    return parse_tasks(json.dumps(ROW | changes).encode(), "tasks.jsonl").tasks[0]


def demonstrating(**reply):
    return {"demonstrations": [{"origin": "generated", "replies": [reply]}]}


@settings(max_examples=60)
@given(st.text().filter(str.strip), st.text(), st.booleans(), st.sampled_from([None, {}, {"new/a.py": "\r\n"}]))
def test_a_dump_reads_back_exactly(name, text, flag, reference):
    reply = Reply(text=text, calls=(ToolCall(name="run", arguments={"command": text}),), train=flag)
    task = Task(
        id=name,
        statement=name,
        files={"calc.py": text},
        hidden_tests=TESTS,
        visible_tests=TESTS if flag else {},
        target="calc.py",
        reference=reference,
        faulty_lines={"calc.py": (1,)},
        held_out=flag,
        demonstrations=(Demonstration(origin=text, replies=(reply,)),),
    )
    task_set = parse_tasks(dump_tasks([task]).encode(), "tasks.jsonl")
    assert (task_set.format, task_set.tasks, task_set.problems) == ("rankwise", (task,), ())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "reads version 1"),
        ({"hidden_tests": None, "hidden_test": TESTS}, 'unknown field "hidden_test". Did you mean "hidden_tests"?'),
        ({"colour": "red"}, 'unknown field "colour". Use version, id, statement'),
        (demonstrating(txt=""), 'unknown field "demonstrations.0.replies.0.txt". Did you mean "text"?'),
        ({"statement": None}, 'no "statement" field'),
        ({"statement": " "}, "must not be empty"),
        ({"files": ["calc.py"]}, '"files": input should be a valid object'),
        ({"hidden_tests": {}}, '"hidden_tests" holds no test'),
        ({"visible_tests": {"test_v.py": "assert True"}}, '"visible_tests" holds no test'),
        ({"hidden_tests": {"t.py": "\ndef test_x(:"}}, '"t.py" is not valid Python: invalid syntax (its line 2)'),
        ({"files": TESTS}, "both a test and a file to work on"),
        ({"reference": {"calc.py/x": ""}}, "both a file and a folder"),
        ({"target": "other.py"}, 'the target "other.py" is not in "files"'),
        ({"faulty_lines": {"other.py": [1]}}, 'names "other.py"'),
        ({"faulty_lines": {"calc.py": [2]}}, "between 1 and 1"),
        (demonstrating(calls=[{"name": "bash"}]), 'calls "bash". The tools are read, edit'),
        (demonstrating(calls=[{"name": "edit", "arguments": {"path": "a"}}]), "Write edit(path, old, new)"),
        ({"demonstrations": [{"messages": ["hello"]}]}, "not in OpenAI's chat format"),
        ({"demonstrations": [{"messages": [{"role": "user"}]}]}, 'no turn with the role "assistant"'),
    ],
)
def test_a_mistake_is_named_with_its_fix(changes, message):
    with pytest.raises(InputError, match=f"^tasks.jsonl, line 1: .*{re.escape(message)}"):
        read(**changes)


@pytest.mark.parametrize("field", ["files", "reference", "hidden_tests", "visible_tests"])
def test_unsafe_paths_are_refused(field):
    for path in ("../a.py", "/a.py", "a/../../b", "a//b", "./a", "", "a\\b", "a\0", "a\nb", "x" * 300):
        with pytest.raises(InputError, match="is not allowed"):
            read(**{field: {path: ""}})


def test_chat_messages_become_a_demonstration():
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": '{"path": "calc.py"}'}}
    messages = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": None, "tool_calls": [call], "weight": 0},
        {"role": "tool", "tool_call_id": "1", "content": "x = 1"},
        {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
    ]
    [demonstration] = read(demonstrations=[{"messages": messages}]).demonstrations
    assert demonstration.origin == "imported"
    assert demonstration.replies == (
        Reply(calls=(ToolCall(name="read", arguments={"path": "calc.py"}),), train=False),
        Reply(text="Done."),
    )


@pytest.mark.parametrize("tool", MULTI_TURN_TOOLS, ids=lambda tool: tool.name)
def test_a_demonstration_may_call_each_of_the_agents_tools(tool):
    call = {"name": tool.name, "arguments": dict.fromkeys(tool.parameters, "x")}
    assert read(**demonstrating(calls=[call])).demonstrations[0].replies[0].calls == (ToolCall(**call),)


def test_the_example_in_the_docs_is_a_sound_task(sandbox):
    page = (Path(__file__).parents[3] / "docs" / "tasks.md").read_text()
    example = page.partition("```json")[2].partition("```")[0]
    report = check_tasks(parse_tasks(example.encode(), "tasks.md"), sandbox)
    assert (report.reference_passed, report.start_failed, report.problems) == (1, 1, ())
