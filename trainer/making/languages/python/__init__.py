"""Python projects, tested by pytest, unittest or Django's runner."""

import re

from rankwise.layouts import is_setting, is_test_file, lies_among_tests
from rankwise.records import BuildTool, Files
from trainer.making.languages.python.commands import narrowed, test_commands
from trainer.making.languages.python.tracing import coverage

__all__ = ["TOOL", "coverage", "is_project", "is_source", "narrowed", "test_commands"]

TOOL: BuildTool = "uv"

_PROJECT_FILES = {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "manage.py", "tox.ini"}
_NOT_SOURCE = re.compile(
    r"""^(docs?|examples?|samples?|demos?|bench\w*|scripts?|tools|ci|build|dist|tasks|\.[^/]*)/
    | (^|/)(_?vendor(ed)?|_?extern(al)?|third_?party|migrations|site-packages)/
    | ^(setup|tasks|fabfile|manage|run_?tests|versioneer|bench\w*|\w+_build|build)\.py$
    | (^|/)(_version|tests?|\w+_pb2(_grpc)?)\.py$""",
    re.VERBOSE,
)


def is_project(files: Files) -> bool:
    """A plain folder of code with tests is one too, unless it says that it is a JavaScript package."""
    code = [path for path in files if path.endswith(".py")]
    if "package.json" in files:
        return bool(_PROJECT_FILES & files.keys()) and any(map(is_source, code))
    return bool(code and _PROJECT_FILES & files.keys()) or any(map(is_test_file, code))


def is_source(path: str) -> bool:
    is_for_tests = is_test_file(path) or lies_among_tests(path) or is_setting(path)
    return path.endswith(".py") and not is_for_tests and not _NOT_SOURCE.search(path)
