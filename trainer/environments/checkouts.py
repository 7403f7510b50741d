"""The files of a repository task, made once and kept in the data folder.

Git runs on the host only here, on the task's own files, and never in a folder that a model has touched.
"""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from rankwise.errors import NotRunnableError
from rankwise.layouts import is_test_file
from rankwise.records import LEFTOVER, Files, Repo
from trainer.environments import made_once
from trainer.environments.layouts import deciding_tests
from trainer.files.disk import data_folder, unlock
from trainer.tasks.paths import is_safe_path

MAX_TEXT_BYTES = 2**20  # A larger file is there, but changes to it are no part of a patch.

_PARTS = ("start", "tests", "solution")
_IDENTITY = {"NAME": "Rankwise", "EMAIL": "rankwise@localhost", "DATE": "2000-01-01T00:00:00Z"}
_GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _IDENTITY.items()},
}


@dataclass(frozen=True, eq=False)
class Checkout:
    start: Path  # With a history of one commit.
    tests_folder: Path  # The files that the test patch writes, and the deciding tests that `start` goes without.
    files: Files  # The text files of `start`.
    others: frozenset[str]  # The rest of its paths.
    tests: Files  # The text files of `tests_folder`.
    test_paths: frozenset[str]  # All of its paths, and those that the test patch deletes.
    solution: Files | None  # The text files that the right patch adds or changes.
    removed: frozenset[str]  # Those that it deletes.


def git(folder: Path, *arguments: str, patch: str = "", **variables: str) -> str:
    settings = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "gc.auto=0")
    command = ["git", *settings, "-C", str(folder), *arguments]
    try:
        environment = {"PATH": os.environ.get("PATH", os.defpath), **_GIT_VARIABLES, **variables}
        done = subprocess.run(command, input=patch.encode(), capture_output=True, env=environment)
    except OSError as error:
        raise NotRunnableError(f"git cannot be run: {error.strerror}. Install it.") from None
    if done.returncode:
        raise NotRunnableError(done.stderr.decode(errors="replace").strip()[:400])
    return os.fsdecode(done.stdout)


def export_commit(repository: Path, commit: str, folder: Path) -> None:
    """Unlike `git archive`, it leaves out no file, and it runs none of the repository's filters."""
    objects = git(repository, "rev-parse", "--path-format=absolute", "--git-path", "objects").strip()
    git(folder, "init", "--quiet", "--template=")
    git(folder, "read-tree", "--reset", "-u", commit, GIT_ALTERNATE_OBJECT_DIRECTORIES=objects)


def check_out(repo: Repo, origin: str, fill: Callable[[Path], None], generated: Path | None = None) -> Checkout:
    """`fill` puts the repository into an empty folder, and `origin` names exactly what it would put there.

    The files in `generated`, which a build made, join it as `others`: untracked, and no part of any patch.
    """
    recipe = (origin, repo.setup_patch, repo.test_patch, repo.patch, repo.test_command, repo.fail_to_pass)
    key = hashlib.sha256(ascii((*recipe, str(generated)) if generated else recipe).encode()).hexdigest()[:24]
    folder = made_once(data_folder() / "checkouts" / key, partial(_build, repo, fill, generated))
    return _read(folder, has_solution=bool(repo.patch or repo.setup_patch))


def _build(repo: Repo, fill: Callable[[Path], None], generated: Path | None, folder: Path) -> None:
    for part in _PARTS:
        (folder / part).mkdir()
    fill(start := folder / "start")
    unlock(start)
    for path in sorted(start.rglob("*"), reverse=True):
        name = str(path.relative_to(start))
        if path.name in (".git", ".hg", ".svn", "__pycache__") and path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name == ".git" or (path.is_file() and LEFTOVER.search(name) and "test" not in name):
            path.unlink()
    git(start, "init", "--quiet", "--template=", "--initial-branch=main")
    if repo.setup_patch and not _applies(start, repo.setup_patch, "--reverse"):  # An image may have the bug already.
        _apply(start, repo.setup_patch, "The patch that brings the bug")
    git(start, "add", "--all", "--force")
    git(start, "commit", "--quiet", "--allow-empty", "--message=Start")
    _keep_changes(start, folder / "tests", repo.test_patch, "The test patch")
    options = [] if repo.patch else ["--reverse"]
    _keep_changes(start, folder / "solution", repo.patch or repo.setup_patch, "The solution", *options)
    _withhold_tests(repo, folder)
    git(start, "reflog", "expire", "--expire=now", "--all")
    git(start, "gc", "--quiet", "--prune=now")
    if generated:
        _add_generated(generated, folder)


def _add_generated(generated: Path, folder: Path) -> None:
    """They may come from another commit. The task's own files win, and no link among those is followed."""
    start, added = folder / "start", []
    for path in sorted(one.relative_to(generated) for one in generated.rglob("*") if one.is_symlink() or one.is_file()):
        is_taken = any(os.path.lexists(folder / part / path) for part in _PARTS)
        if not is_taken and not any((start / one).is_symlink() or (start / one).is_file() for one in path.parents):
            (start / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(generated / path, start / path, follow_symlinks=False)
            added.append(str(path))
    (folder / "generated").write_bytes(os.fsencode("\0".join(added)))
    (start / ".git" / "info").mkdir(exist_ok=True)
    (start / ".git" / "info" / "exclude").write_bytes(os.fsencode("".join(f"/{path}\n" for path in added)))


def _withhold_tests(repo: Repo, folder: Path) -> None:
    """The agent must not see the tests that decide its reward. A file that it has to work on stays, tests or not."""
    start, tests, solution = (_contents(folder / part)[0] for part in _PARTS)
    deleted = _deleted(folder, "tests")
    for path in deciding_tests(repo, start, tests):
        if path in solution and not is_test_file(path):
            continue
        if path in tests or path in deleted:
            (folder / "start" / path).unlink()
        else:
            source = folder / ("solution" if path in solution else "start") / path
            (folder / "tests" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, folder / "tests" / path)
            (folder / "start" / path).unlink(missing_ok=True)
    git(folder / "start", "commit", "--quiet", "--all", "--amend", "--allow-empty", "--no-edit")


def _keep_changes(start: Path, folder: Path, patch: str, label: str, *options: str) -> None:
    """The patched files go into `folder`, and the names of deleted ones into a file beside it."""
    deleted = []
    if patch:
        _apply(start, patch, label, *options)
        git(start, "add", "--all", "--force")
        changes = git(start, "diff", "--cached", "--name-status", "--no-renames", "-z").split("\0")
        for status, path in zip(changes[::2], changes[1::2], strict=False):
            if status == "D":
                deleted.append(path)
            else:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(start / path, folder / path)
        git(start, "reset", "--quiet", "--hard")
        git(start, "clean", "--quiet", "--force", "-dx")
    folder.with_suffix(".deleted").write_bytes(os.fsencode("\0".join(deleted)))


def _applies(start: Path, patch: str, *options: str) -> bool:
    with suppress(NotRunnableError):
        _apply(start, patch, "", "--check", *options)
        return True
    return False


def _apply(start: Path, patch: str, label: str, *options: str) -> None:
    try:
        git(start, "apply", "--whitespace=nowarn", *options, "-", patch=patch.removesuffix("\n") + "\n")
    except NotRunnableError as error:
        raise NotRunnableError(f"{label} does not apply: {error}") from None


@lru_cache(maxsize=8)
def _read(folder: Path, has_solution: bool) -> Checkout:
    (files, others), (tests, more), (solution, _) = (_contents(folder / part) for part in _PARTS)
    listed = folder / "generated"
    generated = set(filter(None, os.fsdecode(listed.read_bytes()).split("\0"))) if listed.exists() else set()
    return Checkout(
        start=folder / "start",
        tests_folder=folder / "tests",
        files={path: text for path, text in files.items() if path not in generated},
        others=others | generated,
        tests=tests,
        test_paths=_deleted(folder, "tests").union(tests, more),
        solution=solution if has_solution else None,
        removed=_deleted(folder, "solution"),
    )


def _deleted(folder: Path, part: str) -> frozenset[str]:
    return frozenset(filter(None, os.fsdecode((folder / f"{part}.deleted").read_bytes()).split("\0")))


def _contents(root: Path) -> tuple[Files, frozenset[str]]:
    files, others = {}, set()
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for file in map(Path(folder).joinpath, names):
            path = str(file.relative_to(root))
            is_regular = is_safe_path(path) and not file.is_symlink() and file.is_file()
            if is_regular and file.stat().st_size <= MAX_TEXT_BYTES:
                with suppress(UnicodeDecodeError):
                    files[path] = file.read_bytes().decode()
            if path not in files:
                others.add(path)
    return files, frozenset(others)
