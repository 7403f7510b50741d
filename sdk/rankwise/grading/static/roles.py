"""What a file is for, by its path."""

import re
from posixpath import basename
from typing import Literal

from rankwise.grading.static.trees import is_readable
from rankwise.layouts import is_setting, is_test_file, lies_among_tests
from rankwise.records import Task

Role = Literal["source", "test", "documentation", "settings", "scratch"]

_CHANGELOG = re.compile(
    r"(?i)(^|/)(\.?change(s|log|set)s?|history|news(fragments)?|release[-_ ]?notes|releases|whats[-_]?new"
    r"|unreleased)(\.\w+)?(/|$)"
)
_MANUAL = re.compile(
    r"(?i)(^|/)(docs?|documentation|man|examples?)/"
    r"|(^|/)(readme|contribut(ing|ors)|authors|thanks|licen[sc]e|upgrad(e|ing)|migrat(ion|ing)|usage|faq|api)[^/]*$"
)
_PROSE = re.compile(r"(?i)\.(md|mdx|markdown|rst|adoc|rdoc)$")
_SETTINGS = re.compile(
    r"(^|/)(\.(github|circleci|ci)/|\.(gitlab-ci|travis)\.yml$|\.\w+rc(\.\w+)?$|\.flake8$|tsconfig[^/]*\.json$)|\.ini$"
    r"|(^|[/_-])(tests?|checks?|ci|verify)([_-][^/]*|/[^/]*)?\.(ba)?sh$"
)
_LEFT_BEHIND = re.compile(r"(?i)\.(orig|rej|bak|old|log|te?mp|swp|out|patch|diff|(py|[jt]s|go|rs|java)\.\w+)$|~$")
_SCRATCH_NAME = re.compile(
    r"(?i)^(scratch\w*|te?mp\d*|debug|dbg|repro(duce|duction)?|try|playground|untitled\d*|old|orig|backup|bak|copy|wip)$"
)


def role_of(path: str, task: Task, is_new: bool) -> Role:
    if path == task.target:
        return "source"
    if is_new and not is_wanted(path, task) and _is_litter(path):
        return "scratch"
    if is_setting(path) or (_SETTINGS.search(path) and path not in task.visible_tests):
        return "settings"
    if path in task.visible_tests or is_test_file(path) or lies_among_tests(path):
        return "test"
    if _PROSE.search(path) or (not is_readable(path) and (_CHANGELOG.search(path) or _MANUAL.search(path))):
        return "documentation"
    return "source"


def is_wanted(path: str, task: Task) -> bool:
    """Whether the reference has the file, or the statement names it."""
    return path in (task.reference or ()) or basename(path) in task.statement


def is_named_like_scratch(path: str) -> bool:
    """This is no proof by itself: `debug.py` may be a module that the fix uses."""
    return any(map(_SCRATCH_NAME.match, re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+", path)))


def _is_litter(path: str) -> bool:
    """Whether it is a backup, a log, or a note that is no part of the manual or the changelog."""
    if _CHANGELOG.search(path) or _MANUAL.search(path) or "__snapshots__" in path:
        return False
    if lies_among_tests(path) and path.count("/") > 1:  # A test's data may have any name.
        return False
    is_note = _PROSE.search(path) or (path.endswith(".txt") and "/" not in path and "requirements" not in path)
    return bool(_LEFT_BEHIND.search(path) or is_note) and not is_test_file(path)
