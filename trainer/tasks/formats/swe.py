"""SWE-bench, SWE-Gym and SWE-smith. Their rows leave the test command, and mostly the image, to convention."""

import re
import shlex
from pathlib import PurePosixPath

from rankwise.diffs import files_of, path_of
from rankwise.records import Repo, Task
from trainer.files import Row, RowError

FORMAT = "swe-bench"
KEYS = frozenset({"instance_id", "repo", "base_commit", "problem_statement", "fail_to_pass", "pass_to_pass", "patch"})

_PYTEST, _CARGO = "python -m pytest", "cargo test --offline --no-fail-fast"
_NPM = """case $(node -p 'require("./package.json").scripts.test') in
*vitest*) npm test -- --run --reporter=verbose ;;
*jest*) npm test -- --verbose ;;
*) npm test ;;
esac"""
# These run all of a repository's tests.
_BY_REPOSITORY = {
    "burntsushi/ripgrep": f"{_CARGO} --workspace",
    "clap-rs/clap": "make test-full",
    "huggingface/tokenizers": f"cd tokenizers && {_CARGO}",
    "hyperium/hyper": f"{_CARGO} --features full",
    "rust-itertools/itertools": f"{_CARGO} --all-features",
    "rust-lang/mdbook": f"{_CARGO} --workspace",
    "tokio-rs/tokio": f"{_CARGO} --features full -- --skip try_exists",
    "tornadoweb/tornado": "python -m tornado.test",
    "un33k/python-slugify": "python test.py",
    "uuid-rs/uuid": f"{_CARGO} --all-features",
}
_BY_SUFFIX = {
    ".go": "go test -v ./...",
    ".rs": _CARGO,
    ".java": "if [ -f pom.xml ]; then mvn --offline --batch-mode test; else ./gradlew --offline --continue test; fi",
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"), _NPM),
}
_MAX_KEYWORDS = 500


def read_task(row: Row) -> Task:
    name, is_smith = row.identifier("instance_id"), "image_name" in row.fields and not row.fields.get("test_patch")
    if not (fail_to_pass := _tests(row, "fail_to_pass")):
        raise RowError('"FAIL_TO_PASS" is empty, so doing nothing would pass. List the tests that must turn green.')
    if not (statement := row.text("problem_statement")).strip():
        raise RowError('"problem_statement" is empty. Say what is wrong.')
    pass_to_pass = _tests(row, "pass_to_pass")
    repo = Repo.model_validate(
        {
            "git": row.text("repo"),
            # SWE-smith has a copy of each repository, whose default branch holds the code without the bug.
            "commit": (row.text("base_commit", "") or "HEAD") if is_smith else row.text("base_commit"),
            "image": row.text(row.first("image_name", "docker_image", "image"), "") or _usual_image(row, name),
            "environment": row.text("environment", ""),
            "setup_patch" if is_smith else "patch": row.fields.get("patch") or "",
            "test_patch": row.fields.get("test_patch") or "",
            "test_command": row.text("test_command", "") or _usual_command(row, fail_to_pass + pass_to_pass),
            "fail_to_pass": fail_to_pass,
            "pass_to_pass": pass_to_pass,
        }
    )
    return Task(id=name, statement=statement, repo=repo)


def _tests(row: Row, key: str) -> list[str]:
    """The lists were read off logs. Some hold pytest's progress, or paths that `-c /dev/null` has bent."""
    return [test.removeprefix("../dev/") for test in row.texts(key) if not re.fullmatch(r"\[ *\d*%?\]?", test)]


def _usual_image(row: Row, name: str) -> str:
    """Only SWE-bench's own rows have an environment_setup_commit."""
    owner, joint = ("swebench", "_1776_") if "environment_setup_commit" in row.fields else ("xingyaoww", "_s_")
    return f"docker.io/{owner}/sweb.eval.x86_64.{name.replace('__', joint).lower()}:latest"


def _usual_command(row: Row, tests: list[str]) -> str:
    repository = re.sub(r"^swesmith/(.+?)__(.+)\.\w+$", r"\1/\2", row.text("repo")).lower()
    test_files = [path for path in _paths(row, "test_patch") if path.endswith(".py")]
    if repository == "django/django":
        return _django_command(test_files, tests, row.fields.get("version"))
    if repository == "sympy/sympy" and not any("::" in test for test in tests):  # Its images have no pytest.
        quiet = "PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning"
        return f"{quiet} python bin/test --no-cache --verbose {shlex.join(test_files)}"
    if files := sorted({found[1] for test in tests if (found := re.match(r"([^\s:]+\.\w+)::", test))}):
        return _pytest_command(repository, files, tests)
    if command := _scripted_command(row) or _BY_REPOSITORY.get(repository):
        return command
    suffixes = [PurePosixPath(path).suffix for path in _paths(row, "test_patch") + _paths(row, "patch")]
    if suffix := next((suffix for suffix in suffixes if suffix == ".py" or suffix in _BY_SUFFIX), None):
        return _BY_SUFFIX.get(suffix) or _pytest_command(repository, test_files, tests)
    raise RowError(f'no test command is known for {repository}. Add "test_command".')


def _pytest_command(repository: str, files: list[str], tests: list[str]) -> str:
    command = f"{_PYTEST} {shlex.join(files)}".strip()
    if repository == "python/mypy":  # One file collects thousands of cases.
        cases = sorted({found[1] for test in tests if (found := re.search(r"::(\w+)[^:]*$", test.partition("[")[0]))})
        keywords = f" -k {shlex.quote(' or '.join(cases))}" if 0 < len(cases) <= _MAX_KEYWORDS else ""
        return f"{command} -n0{keywords}"
    if repository == "pydantic/pydantic":  # What `uv run` does, without its wish to write and to use the network.
        return f'PATH="$PWD/.venv/bin:$PATH" {command}'
    return f"{command} -c /dev/null" if repository == "mido/mido" else command


def _django_command(test_files: list[str], tests: list[str], version: object) -> str:
    """A test that is listed by its docstring does not tell its module, so the test patch comes first."""
    patched = [re.sub(r"^tests/|\.py$", "", path).replace("/", ".") for path in test_files]
    listed = {found[1] for test in tests if (found := re.fullmatch(r"\w+ \((\w+)\.[\w.]+\)", test))}
    serial = [] if str(version) == "1.9" else ["--parallel=1"]  # The flag came during that version's making.
    return shlex.join(["python", "tests/runtests.py", "--settings=test_sqlite", *serial, *(patched or sorted(listed))])


def _scripted_command(row: Row) -> str:
    """Newer SWE-bench rows bring their script, in which two markers enclose the test command."""
    found = re.search(r"Start Test Output.*\n((?s:.*))\n.*End Test Output", row.text("eval_script", ""))
    return found[1] if found else ""


def _paths(row: Row, key: str) -> list[str]:
    return [path_of(file) for file in files_of(row.fields.get(key) or "") if not file.is_removed_file]
