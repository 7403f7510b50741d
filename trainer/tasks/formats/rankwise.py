"""Our own format: one `Task` on each line, with a format version. People write it by hand, so it is read strictly."""

import ast
import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rankwise.agent.tools import misuse, tools_for
from rankwise.records import Build, Criterion, Demonstration, IoCase, Reply, Repo, Rubric, Task, ToolCall
from rankwise.records.harbor import DOCKERFILE, SOLVE_SCRIPT, TEST_SCRIPT, HarborTask, PackedFile
from trainer.files import Row, RowError, closest
from trainer.tasks.paths import folders_of, is_safe_path
from trainer.tasks.python import is_test, parse

FORMAT = "rankwise"
KEYS = frozenset(Task.model_fields)
VERSION = 1

_NESTED = KEYS - {"id", "statement", "answer", "target", "prelude"}  # A table holds these as text.
_RECORDS: dict[str, type[BaseModel]] = {
    "demonstrations": Demonstration,
    "replies": Reply,
    "calls": ToolCall,
    "cases": IoCase,
    "repo": Repo,
    "build": Build,
    "harbor": HarborTask,
    **dict.fromkeys(("environment", "tests"), PackedFile),
    "rubric": Rubric,
    "solution": Criterion,
    "behaviour": Criterion,
}


def dump_tasks(tasks: Iterable[Task]) -> str:
    rows = ({"version": VERSION} | task.model_dump(mode="json", exclude_defaults=True) for task in tasks)
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_task(row: Row) -> Task:
    fields = {
        key: row.parsed(key) if key in _NESTED else value for key, value in row.fields.items() if value is not None
    }
    if (version := fields.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise RowError(f'"version" is {version!r}, and this release reads version {VERSION}. Upgrade Rankwise.')
    fields |= {key: str(fields[key]) for key in ("id", "answer") if type(fields.get(key)) in (int, float)}
    if isinstance(fields.get("demonstrations"), list):
        fields["demonstrations"] = [_with_replies(item) for item in fields["demonstrations"]]
    try:
        task = Task.model_validate(fields, extra="forbid")
    except ValidationError as error:
        # A misspelt field is also a missing one, and the spelling is the more useful news.
        raise RowError(_explain(min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden"))) from None
    if not task.id.strip() or not task.statement.strip():
        raise RowError('"id" and "statement" must not be empty.')
    check_task(task)
    return task


def check_task(task: Task) -> None:
    _check_kind(task)
    _check_paths(task)
    _check_tests(task)
    _check_faulty_lines(task)
    _check_calls(task)
    if task.harbor:
        _check_harbor(task, task.harbor)


def _with_replies(demonstration: Any) -> Any:
    if not isinstance(demonstration, dict) or "messages" not in demonstration or "replies" in demonstration:
        return demonstration
    rest = {key: value for key, value in demonstration.items() if key not in ("messages", "tools")}
    return {"origin": "imported", **rest, "replies": _replies_from_messages(demonstration["messages"])}


def _explain(details: ErrorDetails) -> str:
    *parents, key = details["loc"] or ("row",)
    place = ".".join(map(str, details["loc"]))
    if details["type"] == "missing":
        return f'no "{place}" field. Add it.'
    if details["type"] == "extra_forbidden":
        holders = [_RECORDS[name] for name in parents if isinstance(name, str) and name in _RECORDS]
        known = list(holders[-1].model_fields if holders else ("version", *Task.model_fields))
        guess = closest(str(key), known)
        return f'unknown field "{place}". ' + (f'Did you mean "{guess}"?' if guess else f"Use {', '.join(known)}.")
    return f'"{place}": ' + details["msg"].replace("tuple", "list").replace("dictionary", "object").lower() + "."


def _check_kind(task: Task) -> None:
    given = [key for key in ("hidden_tests", "cases", "answer", "repo", "harbor") if getattr(task, key)]
    if len(given) > 1 and given != ["hidden_tests", "repo"]:
        raise RowError(f'it has both "{given[0]}" and "{given[1]}". Keep the one that decides a pass.')
    if not given and not task.verifier:
        raise RowError('"hidden_tests" holds no test, and there are no "cases", "answer" or "repo". Add one of them.')
    if task.cases and not task.target:
        raise RowError('"cases" need a "target": the program that they run.')
    if task.repo and (task.files or task.visible_tests or task.reference):
        raise RowError('a task with a "repo" takes its files from there. Give its solution as "repo.patch".')
    if task.repo and not (task.repo.image or (task.repo.git and task.repo.commit)):
        raise RowError('"repo" needs an "image", or "git" with a "commit".')


def _check_harbor(task: Task, harbor: HarborTask) -> None:
    if task.files or task.visible_tests or task.reference or task.verifier:
        raise RowError('a Harbor task takes its files, tests and solution from "harbor" alone. Remove the others.')
    if not harbor.image and DOCKERFILE not in harbor.environment:
        raise RowError(f"it has neither environment/{DOCKERFILE} nor a docker_image. Add one of them.")
    if TEST_SCRIPT not in harbor.tests:
        raise RowError(f"it has no tests/{TEST_SCRIPT}. Add the script that writes the reward.")
    if harbor.solution and SOLVE_SCRIPT not in harbor.solution:
        raise RowError(f"solution/ has no {SOLVE_SCRIPT}. Add it, or remove the folder.")
    for folder in (harbor.environment, harbor.tests, harbor.solution):
        folders = folders_of(filter(is_safe_path, folder))
        if bad := [path for path in folder if not is_safe_path(path) or path in folders]:
            raise RowError(f"the path {bad[0][:80]!r} is not allowed. Rename the file.")


def _check_paths(task: Task) -> None:
    paths = [*task.files, *task.visible_tests, *task.hidden_tests, *(task.reference or ())]
    if task.target:
        paths.append(task.target)
    folders = folders_of(filter(is_safe_path, paths))
    for path in paths:
        if not is_safe_path(path):
            raise RowError(f"the path {path[:80]!r} is not allowed. Write it from the repository's root: src/calc.py.")
        if path in folders:
            raise RowError(f'"{path}" is both a file and a folder. Rename one of them.')
    for path in task.visible_tests | task.hidden_tests:
        if path in task.files or path == task.target:
            raise RowError(f'"{path}" is both a test and a file to work on. List it only once.')
    if task.target is not None and task.target not in task.files:
        raise RowError(f'the target "{task.target}" is not in "files". Add it there, even if it is empty.')


def _check_tests(task: Task) -> None:
    parse(task.prelude, '"prelude"')
    for key, tests in (("hidden_tests", task.hidden_tests), ("visible_tests", task.visible_tests)):
        trees = [parse(text, f'"{path}"') for path, text in tests.items() if path.endswith(".py")]
        statements = [node for tree in trees for node in tree.body]
        if task.repo and not all(_is_plain_function(node) for node in statements if is_test(node)):
            raise RowError(f'beside a "repo", "{key}" run without pytest. Write each as a function without arguments.')
        # A class may inherit its tests.
        has_test = any(is_test(node) or getattr(node, "bases", None) for node in statements)
        if tests and not task.verifier and not has_test:
            raise RowError(f'"{key}" holds no test. Add a .py file with a function whose name starts with test_.')


def _is_plain_function(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and not ast.unparse(node.args)


def _check_faulty_lines(task: Task) -> None:
    for path, lines in () if task.repo else task.faulty_lines.items():
        if path not in task.files:
            raise RowError(f'"faulty_lines" names "{path}", which is not in "files". Correct the path.')
        count = task.files[path].removesuffix("\n").count("\n") + 1
        if not all(1 <= line <= count for line in lines):
            raise RowError(f'"faulty_lines" of "{path}" must lie between 1 and {count}.')


def _check_calls(task: Task) -> None:
    """A reply that is not trained on may be any mistake."""
    replies = (reply for demonstration in task.demonstrations for reply in demonstration.replies if reply.train)
    tools = {tool.name: tool for tool in tools_for(task)}
    for call in (call for reply in replies for call in reply.calls):
        if not (tool := tools.get(call.name)):
            raise RowError(f'a demonstration calls "{call.name}". The tools are {", ".join(tools)}.')
        if not set(tool.required) <= call.arguments.keys() <= tool.parameters.keys():
            signature = f"{call.name}({', '.join(tool.parameters)})"
            raise RowError(f"a demonstration calls {call.name}({', '.join(call.arguments)}). Write {signature}.")
        if fault := misuse(call, [tool]):
            raise RowError(f"a demonstration calls {call.name} wrongly: {fault}")


def _replies_from_messages(messages: object) -> list[dict[str, Any]]:
    """The assistant's turns. The others are left out, since the warm start makes prompt and tool output anew."""
    try:
        replies = [_reply(message) for message in _items(messages) if message["role"] == "assistant"]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise RowError(
            '"messages" is not in OpenAI\'s chat format. Each message needs a "role", '
            'and each tool call a "function" with a "name" and "arguments" that hold a JSON object.'
        ) from None
    if not replies:
        raise RowError('"messages" holds no turn with the role "assistant". Add one, or drop the demonstration.')
    return replies


def _reply(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    return {
        "text": content if isinstance(content, str) else "".join(part["text"] for part in _items(content)),
        "calls": [_call(call["function"]) for call in _items(message.get("tool_calls") or [])],
        "train": message.get("weight") != 0,
    }


def _call(function: dict[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments") or {}
    return {"name": function["name"], "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}


def _items(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
