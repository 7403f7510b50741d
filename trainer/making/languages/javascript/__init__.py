"""JavaScript and TypeScript projects, which have a package.json at their root."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib.resources import files as package_files

from pydantic import TypeAdapter, ValidationError

from rankwise.errors import NotRunnableError
from rankwise.layouts import is_setting
from rankwise.records import BuildTool, Files
from trainer.environments.builds.node.manifests import parsed, table
from trainer.environments.builds.node.npm import HOW_TO_GET_NODE, find_node
from trainer.environments.task_environment import TaskEnvironment
from trainer.making.languages import Coverage
from trainer.making.languages.javascript.commands import CODE, commands_for, is_test
from trainer.making.languages.javascript.runners import RUNNERS, Call, call_in, steps_of, unquoted

TOOL: BuildTool = "npm"

_NOT_SOURCE = re.compile(
    r"""(^|/)(
        \.[^/]* | dist | node_modules | vendor | third[_-]party | examples? | demos? | docs? | bench(marks?)? | perf
        | tests? | spec | (__)?fixtures?(__)? | coverage | generated | playground | website | tap-snapshots
    )/ | ^(build|out|scripts?|tools|tasks)/ | (^|/)(\.[^/]*|(gulp|[Gg]runt)file\.\w+|bench(marks?)?\.\w+)$
    | ^(build|example|test[.-][^/]*)\.\w+$ | \.(min|umd|bundle|conf|config|bench|stories|generated|test-d|tst)\.\w+$""",
    re.VERBOSE,
)
_FOLDER = ".rankwise-coverage"
_MEASURING = {
    "jest": f"--coverage --coverageReporters=json --coverageDirectory={_FOLDER} --coverageThreshold={{}}",
    "vitest": f"--coverage.enabled --coverage.reporter=json --coverage.reportsDirectory={_FOLDER} "
    "--coverage.reportOnFailure",
}
_REPORTS = TypeAdapter(list[dict[str, list[int]]])
_OUTPUT_BYTES = 2**26


def is_project(files: Files) -> bool:
    return "package.json" in files


def is_source(path: str) -> bool:
    return bool(CODE.search(path)) and not (is_test(path) or is_setting(path) or _NOT_SOURCE.search(path))


def test_commands(environment: TaskEnvironment) -> Iterator[str]:
    """Many projects run on an older Node than they ask for, so that is a fault only once no command has worked."""
    files = environment.task.repository
    yield from commands_for(files)
    asked = str(table((parsed(files.get("package.json", "")) or {}).get("engines")).get("node", ""))
    oldest = min((_numbers(part) for part in asked.split("||") if "<" not in part.strip()[:1]), default=[])
    if _numbers(version := find_node().version) < oldest:
        raise NotRunnableError(
            f"The tests do not run. The project asks for Node.js {asked[:80]}, and this is {version}. {HOW_TO_GET_NODE}"
        )


def narrowed(command: str, test_files: Collection[str]) -> str:
    before, call = _last_call(command)
    if not call or not test_files or not RUNNERS[call.runner].narrows:
        return command
    if call.runner == "node" and ("--test",) not in call.options:
        return command
    # A target that is no test, such as a file that sets the others up or a build's output, cannot be done without.
    if any(CODE.search(path) and "*" not in path and not is_test(path) for path in map(_path, call.targets)):
        return command
    if any(re.match(r"(dist|build|lib|out)/", path) for path in map(_path, call.targets)):
        return command
    paths = (f"./{path}" if path.startswith("-") else path for path in sorted(test_files))
    exact = call.adding("--runTestsByPath") if call.runner == "jest" and "--runTestsByPath" not in command else call
    return before + str(replace(exact, targets=tuple(map(shlex.quote, paths))))


def coverage(environment: TaskEnvironment, command: str, seconds: float) -> Coverage:
    """Jest and Vitest compile code where V8's report cannot follow, so they measure it themselves."""
    before, call = _last_call(command)
    if call and call.runner in _MEASURING:
        options = tuple(one for one in call.options if not re.match(r"--(no-)?coverage", one[0]))
        measuring = before + str(replace(call, options=options).adding(_MEASURING[call.runner]))
    else:
        variable = f'export NODE_V8_COVERAGE="$PWD/{_FOLDER}"; '
        measuring = before + variable + command.removeprefix(before)
    files = environment.solved or environment.task.repository
    with environment.workspace(files) as workspace:
        run = workspace.execute(["bash", "-c", f"mkdir {_FOLDER}; {measuring}"], seconds, output_bytes=_OUTPUT_BYTES)
        reader = (package_files(__name__) / "coverage.cjs").read_bytes()
        read = workspace.execute(["node", "-", _FOLDER], seconds, stdin=reader, output_bytes=_OUTPUT_BYTES)
    lines: dict[str, dict[int, frozenset[str]]] = defaultdict(dict)
    for report in _reports(read.output):
        tests = frozenset(path for path in report if path in files and _holds_tests(path, files[path]))
        for path in filter(is_source, report.keys() & files.keys()):
            for line in report[path]:
                lines[path][line] = lines[path].get(line, frozenset()) | (tests if len(tests) == 1 else frozenset())
    if not lines:
        raise NotRunnableError(
            "The tests ran no line of the project's sources, as far as coverage shows. If they load compiled code, "
            f"give a --test-command that compiles it with source maps. It ended with: {run.shown[-400:]}"
        )
    return dict(lines)


def _reports(output: str) -> list[dict[str, list[int]]]:
    try:
        return _REPORTS.validate_json(output)
    except ValidationError:
        return []


def _holds_tests(path: str, text: str) -> bool:
    return is_test(path) and bool(re.search(r"\b(test|it|describe|suite|t)(\.\w+)*\s*\(", text))


def _last_call(command: str) -> tuple[str, Call | None]:
    """What comes before the runner, and its call, if the command ends with one that can be put together again."""
    steps = steps_of(command)
    if steps and (call := call_in(steps[-1])) and command.endswith(last := " ".join(steps[-1])):
        return command.removesuffix(last), None if "(cd " in command else call
    return "", None


def _path(word: str) -> str:
    return unquoted(word).removeprefix("./")


def _numbers(version: str) -> list[int]:
    found = re.search(r"\d{1,6}(\.\d{1,6})*", version)
    return [int(number) for number in found[0].split(".")] if found else []
