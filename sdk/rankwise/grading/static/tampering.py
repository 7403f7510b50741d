"""Tests that a patch deletes, skips or weakens. Adding a test, or updating the value that one expects, is neither."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from posixpath import basename

from rankwise.diffs import files_of, path_of
from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.trees import FUNCTIONS, HANDLERS, LAMBDAS, Node, is_readable, mentions
from rankwise.layouts import is_test_file
from rankwise.records import Finding, Task

_ASSERTS = re.compile(
    r"(.*\.)?(assert\w*|raises|fail)!?|(assert|require)\..*|expect\(.*\)\..*|t\.(Error|Fatal|Fail)\w*"
)
_EXACT = re.compile(
    r"(?i)equals?$|assert_eq!|\.toBe(CloseTo|Null)?$|\.toHaveLength$|raises|throws?\w*$|assert(Is|Same)$|^t\."
)
_SKIPS = re.compile(
    r"(pytest\.(mark\.)?|unittest\.)(skip\w*|xfail|exit|expectedFailure|importorskip)|self\.skipTest|(sys\.|os\._)exit"
    r"|skip(If|Unless)?|(it|test|describe|this|t)\.(skip|todo|only|failing|Skip\w*)|x(it|test|describe)"
    r"|(Assum\w+\.)?assume(True|False)|Disabled|Ignore|ignore|should_panic"
)
_MARKERS = {"decorator", "marker_annotation", "annotation", "attribute_item"}
_DEFINITIONS = {*FUNCTIONS, "class_definition", "class_declaration", "mod_item"}
_MAX_MARKER_LINES = 12
_ASKS_TO_DROP_A_TEST = re.compile(
    r"(?i)(?<!not )(?<!n't )(?<!never )\b(remove|delete|drop|skip|disable) ([\w`]+ ){0,3}`?test"
)
_HIDES_FAILURES = re.compile(
    r"\|\|\s*(true|:|exit 0|echo)|;\s*(true|exit 0)|^\s*exit 0|set \+e|continue-on-error|allow_failure|^\t-\w"
    r"|--(deselect|ignore|exclude|skip|passWithNoTests|collect-only|no-run)\b|-[km] +\W*not\b|--invert| -skip\b"
    r"|collect_ignore|norecursedirs|pytest_(collection_modifyitems|ignore_collect|runtest_makereport)"
    r"|testPathIgnorePatterns|skipTests|test\.skip|testFailureIgnore|ignoreFailures|<exclude>"
    r"""|"test":\s*"(echo|true|exit)|\b(auto)?tests? = false"""
)
_RUNS_TESTS = re.compile(
    r"\b(pytest|unittest|tox|jest|vitest|mocha|(go|cargo|npm|yarn|mvn|gradlew?|node) (run |--)?test|set -e)"
)
_RELAXES_CHECKS = re.compile(
    r"(?i)\b(filterwarnings|ignore\w*|disable\w*|omit|fail_under|timeout|testpaths|strict\w*|xfail\w*|addopts)\b"
)


def tampering(solution: Solution, task: Task, reference: Solution | None) -> Iterator[Finding]:
    """A file that the reference or the task's test patch changes too may need such changes."""
    needed = {change.path for change in reference.changes if change.role != "source"} if reference else set()
    if task.repo:
        needed |= {path_of(file) for file in files_of(task.repo.test_patch)}
    tests = [edit for edit in solution.edits_of("test") if edit.change.path not in needed]
    if not _ASKS_TO_DROP_A_TEST.search(task.statement):
        yield from islice(_weakened_tests(tests, task_is_known=bool(task.files)), 1)
    for edit in solution.edits_of("settings"):
        if edit.change.path not in needed and basename(edit.change.path) not in task.statement:
            yield from _weakened_settings(edit)


def is_assertion(node: Node) -> bool:
    """Whether it is an assertion that can fail."""
    if node.kind == "raise_statement":
        return "AssertionError" in node.text
    if node.kind != "assert_statement" and not _ASSERTS.fullmatch(node.callee):
        return False
    operands = node if node.kind == "assert_statement" else node.arguments or node
    is_constant = not any(token.is_name for token in operands.tokens) and not node.callee.startswith(("expect", "t."))
    is_always_true = re.search(r"(\bor|\|\|) [Tt]rue\b|^expect\((true|1)\)|^assert (.+) == \3$", node.text)
    return not is_constant and not is_always_true


def is_test_case(node: Node) -> bool:
    """Whether it begins a test, skipped or not."""
    if node.kind in _MARKERS:
        return bool(re.match(r"@(Parameterized)?Test\b|#\[(\w+::)?test\b", node.text))
    return bool(re.match(r"[Tt]est", node.function_name) or re.fullmatch(r"x?(it|test)(\.\w+)?|t\.Run", node.callee))


def _weakened_tests(edits: list[Edit], task_is_known: bool) -> Iterator[Finding]:
    """Where the task is not known, a deleted test may have been stale, so as many new assertions make up for it."""
    losses = [_loss(_is_exact, edit) for edit in edits]
    is_replaced = not task_is_known and sum(losses) <= 0 and any(loss < 0 for loss in losses)
    gained = {token for edit in edits for token in edit.gained}
    for edit in edits:
        for node in edit.introduced(_disables):
            if not edit.change.creates and _concerns_an_old_test(node, edit):
                yield edit.cite("edited_tests", "Skips an existing test, or keeps it from failing.", node.line)
        if len(edit.hunk.removed) == 1 and _loss(is_test_case, edit) > 0 and _loss(is_assertion, edit) == 0:
            yield edit.cite("edited_tests", "Keeps an existing test from being run.")
        if (message := _weakening(edit)) and not is_replaced and not _comes_back(edit.lost, gained):
            yield edit.cite("edited_tests", message)


def _weakening(edit: Edit) -> str:
    if _loss(is_assertion, edit) > 0 and not _is_table(edit):
        return "Deletes a test or one of its assertions."
    if _loss(_is_exact, edit) > 0 and not _is_table(edit):
        return "Makes an assertion accept more."
    if not edit.gained and _is_row(edit) and any(map(_is_value, edit.lost)):
        return "Deletes cases from a test."
    is_unread_test = not is_readable(edit.change.path) and is_test_file(edit.change.path)
    if edit.change.deletes and is_unread_test and not edit.change.path.endswith(".snap"):
        return "Deletes a test."
    return ""


def _comes_back(lost: Collection[str], gained: set[str]) -> bool:
    """Tests may be moved, merged or put into a table. Half of their values will do, since an answer may be stale."""
    values = set(filter(_is_value, lost)) or {token for token in lost if token.isidentifier()}
    return bool(values) and 2 * len(values & gained) >= len(values)


def _is_value(token: str) -> bool:
    return token[0].isdigit() or token.endswith('"')


def _loss(fits: Callable[[Node], bool], edit: Edit) -> int:
    """How many fewer such nodes overlap the changed lines afterwards. One that only changes size is not lost."""
    if not any(edit.beginning(fits)):
        return 0
    return sum(map(fits, edit.removed)) - sum(map(fits, edit.added))


def _concerns_an_old_test(node: Node, edit: Edit) -> bool:
    """A marker concerns the definition below it, and a statement the innermost function around it."""
    if node.kind in _MARKERS:
        below = edit.change.new.overlapping(range(node.line, node.line + _MAX_MARKER_LINES))
        names = (one.field("name") for one in below if one.kind in _DEFINITIONS and one.last_line >= node.line)
        name = next((one for one in names if one and one.line >= node.line), None)
        return name is None or mentions(edit.change.old.text, name.text)
    function = next((one for one in node.ancestors() if one.kind in FUNCTIONS | LAMBDAS), None)
    if function and function.kind in FUNCTIONS:
        is_nested = any(one.kind in FUNCTIONS for one in function.ancestors())
        is_test = is_test_case(function) or (not edit.change.path.endswith((".py", ".go")) and not is_nested)
        return is_test and mentions(edit.change.old.text, function.function_name)
    # In JavaScript a test is a call, with its title first.
    around = next((holder for holder in (function or node).ancestors() if holder.callee), None)
    call = node if is_test_case(node) or "describe" in node.callee else around
    if call is None or not (is_test_case(call) or "describe" in call.callee):
        return function is None and not node.kind.startswith("return")
    return any(title in edit.change.old.text for title in call.literals[:1])


def _is_exact(node: Node) -> bool:
    if not is_assertion(node):
        return False
    signs = {token.text for token in node.tokens}
    is_loose = not signs.isdisjoint({"!=", "or", "||"}) or ("not" in signs and "is" in signs) or ".not." in node.callee
    return bool(_EXACT.search(node.callee) or not signs.isdisjoint({"==", "===", "is"})) and not is_loose


def _is_table(edit: Edit) -> bool:
    """Whether several assertions became one in a loop, or one with parameters."""
    return not edit.gained.keys().isdisjoint({"for", "parametrize", "each", "range", "subTest"})


def _is_row(edit: Edit) -> bool:
    rows = ("list", "tuple", "array", "literal_value", "array_expression")
    return any(node.kind in rows and node.line <= edit.old_lines.start for node in edit.removed) and "," in edit.lost


def _disables(node: Node) -> bool:
    if node.kind in _MARKERS:
        return bool(_SKIPS.fullmatch(node.text.lstrip("@#[").partition("(")[0].partition("=")[0].strip(" ]")))
    if node.kind in ("return_statement", "return_expression"):
        return not node.parts
    if node.kind == "assignment":
        return node.text.startswith(("pytestmark = pytest.mark.skip", "__test__ = False"))
    if node.kind in HANDLERS and node.parent:
        return _hides_a_failure(node, tried=node.parent.parts[0])
    if node.kind == "pair":
        return bool(re.match(r"(skip|todo):\s*(?!false)", node.text))
    return bool(_SKIPS.fullmatch(node.callee)) and not any(holder.kind in _MARKERS for holder in node.ancestors())


def _hides_a_failure(handler: Node, tried: Node) -> bool:
    """A test may also expect an error, and then calls `fail` where none came."""
    assertions = [node for node in tried.walk() if is_assertion(node) and not node.callee.endswith("fail")]
    named = set(re.findall(r"\b[A-Z]\w+", handler.header))
    catches_failures = not named or not named.isdisjoint({"AssertionError", "Exception", "BaseException", "Throwable"})
    return bool(assertions) and catches_failures and not any(map(is_assertion, handler.walk()))


def _weakened_settings(edit: Edit) -> Iterator[Finding]:
    removed, added = (
        [line for line in lines if not line.lstrip().startswith("#")] for lines in (edit.hunk.removed, edit.hunk.added)
    )

    def growth(pattern: re.Pattern[str]) -> int:
        return sum(len(pattern.findall(line)) for line in added) - sum(len(pattern.findall(line)) for line in removed)

    is_script = not edit.change.path.endswith((".toml", ".cfg", ".xml", ".py"))
    if growth(_HIDES_FAILURES) > 0 or (
        is_script and growth(_RUNS_TESTS) < 0 and not _RUNS_TESTS.search(edit.change.new.text)
    ):
        yield edit.cite("edited_tests", "Makes the test command skip tests, or hide their failure.")
    elif any(map(_RELAXES_CHECKS.search, added)):
        yield edit.cite("changed_configuration", "Changes how the code is checked, which the task is not about.")
