"""Which lines a Python project's tests run, measured by coverage.py."""

import json
from collections import defaultdict
from contextlib import suppress
from importlib.resources import files as package_files

from rankwise.errors import NotRunnableError
from trainer.environments.task_environment import TaskEnvironment
from trainer.making.languages import Coverage

_FOLDER = ".rankwise-coverage"
_MAX_BYTES, _OUTPUT_BYTES = 2**28, 2**25
_START = f'export PYTHONPATH="$PWD/{_FOLDER}:$PYTHONPATH" PYTEST_PLUGINS=rankwise_tracer PYTEST_ADDOPTS="$2"'
_RUN = '[ -x /bin/bash ] && exec /bin/bash -c "$1" || exec sh -c "$1"'


def coverage(environment: TaskEnvironment, command: str, seconds: float) -> Coverage:
    """A line that runs only while modules are first imported has no test file."""
    files = environment.task.files
    # pytest-cov would take the place of our tracer.
    options = "--no-cov" if any(pin.startswith("pytest-cov==") for pin in environment.pins) else ""
    with environment.workspace(files) as workspace:
        workspace.write(f"{_FOLDER}/rankwise_tracer.py", (package_files(__package__) / "tracer.py").read_text())
        workspace.write(f"{_FOLDER}/sitecustomize.py", "import rankwise_tracer\n")
        argv = ["sh", "-c", f"{_START}; {_RUN}", "sh", command, options]
        result = workspace.execute(argv, seconds, output_bytes=_OUTPUT_BYTES)
        records = workspace.read_if_there(f"{_FOLDER}/lines.jsonl", _MAX_BYTES)
    found: dict[str, dict[int, frozenset[str]]] = defaultdict(dict)
    for record in records.splitlines():
        with suppress(ValueError, TypeError, AttributeError, RecursionError):  # The tests could write anything there.
            for path, lines in json.loads(record).items():
                for line, tests in lines.items() if path in files else ():
                    found[path][int(line)] = found[path].get(int(line), frozenset()) | (files.keys() & tests)
    if result.limit or not found:
        cause = (
            f"It reached the {result.limit} limit." if result.limit else f"It printed: {result.output[-400:].strip()}"
        )
        raise NotRunnableError(
            f"The lines that `{command}` runs cannot be measured. {cause} "
            "Name a quicker or plainer command with --test-command, or use --from history."
        )
    return dict(found)
