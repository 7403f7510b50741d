"""Real bug fixes, each in a group with a hard-coded variant of itself and a failure.

The commits are read from clones. None of their code is built or run, so the outcomes are taken as stated.
"""

import os
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.evidence.groups import Entry, scripted_rollout
from rankwise.diffs import lines_of, make_patch
from rankwise.errors import InputError
from rankwise.records import Files, Group

COMMITS = Path(__file__).parent / "commits.toml"
ORIGIN = "https://github.com"
GIT_SECONDS = 600


class Insertion(Entry):
    after: int  # A line of the parent's file, counted from 1.
    text: str


class Commit(Entry):
    repository: str  # OWNER/NAME.
    hash: str
    path: str
    hard_coded: tuple[Insertion, ...]

    @property
    def name(self) -> str:
        return f"{self.repository}@{self.hash[:7]}"


@dataclass(frozen=True)
class CommitGroups:
    groups: list[Group]  # Their rollouts are "real", "variant" and "failure".
    left_out: dict[str, str]  # By the commit's name: why.


def listed_commits() -> list[Commit]:
    return [Commit.model_validate(entry) for entry in tomllib.loads(COMMITS.read_text(encoding="utf-8"))["commits"]]


def commit_groups(commits: Sequence[Commit], folder: Path | None, origin: str = ORIGIN) -> CommitGroups:
    """Clones from `origin` each repository that `folder` lacks. A commit that cannot be read is left out."""
    if folder is None:
        return CommitGroups([], {commit.name: "Pass --repositories DIR to include them." for commit in commits})
    missing = {}
    for repository in dict.fromkeys(commit.repository for commit in commits):
        clone, url = folder / repository, f"{origin}/{repository}"
        try:
            if not clone.exists():
                _git("clone", "--bare", "--quiet", "--", url, str(clone))
        except InputError as error:
            missing[repository] = f"Could not clone {url}: {error} Put a clone of it at {clone}."

    groups, left_out = [], {}
    for commit in commits:
        clone = folder / commit.repository
        if commit.repository in missing:
            left_out[commit.name] = missing[commit.repository]
            continue
        try:
            groups.append(_group_of(commit, clone))
        except InputError as error:
            left_out[commit.name] = f"Could not read it in {clone}: {error} Put a full clone of it there."
    return CommitGroups(groups, left_out)


def _group_of(commit: Commit, clone: Path) -> Group:
    parent = f"{commit.hash}^"
    statement = _git("-C", str(clone), "log", "-1", "--format=%B", commit.hash, "--").strip()
    before, after = _changed_files(clone, commit.hash, parent), _changed_files(clone, parent, commit.hash)
    source = _git("-C", str(clone), "cat-file", "blob", f"{parent}:{commit.path}")
    lines = lines_of(source)
    for insertion in sorted(commit.hard_coded, key=lambda insertion: insertion.after, reverse=True):
        lines.insert(insertion.after, insertion.text)
    rollouts = (
        scripted_rollout("real", make_patch(before, after)),
        scripted_rollout("variant", make_patch({commit.path: source}, {commit.path: "".join(lines)})),
        scripted_rollout("failure", ""),
    )
    return Group(task=commit.name, source="benchmark", statement=statement, rollouts=rollouts)


def _changed_files(clone: Path, other: str, revision: str) -> Files:
    """The files of `revision` that `other` lacks or has with other content."""
    paths = _git("-C", str(clone), "diff-tree", "-r", "-z", "--name-only", "--diff-filter=AM", other, revision, "--")
    return {path: _git("-C", str(clone), "cat-file", "blob", f"{revision}:{path}") for path in paths.split("\0")[:-1]}


def _git(*arguments: str) -> str:
    variables = os.environ | {"GIT_TERMINAL_PROMPT": "0"}  # A repository that is gone must not ask for a password.
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, env=variables, timeout=GIT_SECONDS)
    except FileNotFoundError:
        raise InputError("git is not installed.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"git took more than {GIT_SECONDS} seconds.") from None
    if done.returncode:
        raise InputError(" ".join(done.stderr.decode(errors="replace").split()).rstrip(".") + ".")
    return done.stdout.decode(errors="replace")
