"""Bad habits in the source code that a patch adds. None counts where the statement asks for the like."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.trees import HANDLERS, LAMBDAS, Node, mentions
from rankwise.records import Finding, Habit, Task

_PRINT = re.compile(
    r"(pprint\.)?p?print|console\.(log|debug|info|warn|error|dir|table|trace)|e?print(ln)?!|println"
    r"|(fmt|log)\.F?[Pp]rint(f|ln)?|System\.(out|err)\.print(f|ln)?|.*\bstd(out|err)\.write"
)
_DEBUGGER = re.compile(r"breakpoint|.*\bset_trace|ic|dbg!|spew\.Dump|traceback\.print_stack|Thread\.dumpStack")
_LOG = re.compile(r"(?i)(.*\b_?log(ger|ging)?(\(.*\))?(\.|::))(debug|trace|info|warn(ing)?|error)[f!]?|(debug|trace)!")
_DEBUG_TEXT = re.compile(r"(?i)\b(debug|dbg|xxx|tmp|te?mp:|(got )?here\W*$)|>>>|\{[^{}]+=(![rs])?\}")
ASKS_FOR_OUTPUT = re.compile(
    r"(?i)\b(std(out|err)|standard (output|error)|console|verbose|printed|logg(ed|ing)|warning|tell the"
    r"|(?<!the )(print|log|warn)(?! ?[(_])"
    r"|(should|must|to|and) (\w+ )?(report|output|emit|announce|display|say))\b"
)
_ASKS_TO_TOLERATE = re.compile(
    r"(?i)\b((?<!silently )(ignor(e|ed|ing)|skip(ped|ping)?)\b|suppress|tolerat|graceful|fall(s|ing)? ?back"
    r"|best.effort|left out|leave \w+ out|(not|never|n't|no longer|instead of|rather than|without) (\w+ )?"
    r"(rais|throw|crash|fail|panic|propagat|abort|stop)"
    r"|should (\w+ )?(return|give|yield|use|treat|keep going|continue|default))"
)
_ASKS_TO_TOLERATE_ALL = re.compile(
    r"(?i)\b(never (rais|throw|crash|fail)|(any|all|every|whatever) (\w+ )?(exception|error|failure))"
)
_ASKS_TO_ACCEPT = re.compile(r"(?i)\b(accept|allow|permit|reject|refus|rais|throw|panic|assert|valid|no longer|error)")
_RAISES = {"raise_statement", "throw_statement", "assert_statement"}


def code_habits(solution: Solution, task: Task, reference: Solution | None) -> Iterator[Finding]:
    """A habit that the reference shows too is no fault."""
    edits, right = solution.edits_of("source"), reference.edits_of("source") if reference else []
    for habit, shows, message, asked_for in _SIMPLE_HABITS:
        if not re.search(asked_for, task.statement, re.IGNORECASE):
            for edit, node in _newly_added(shows, edits, right)[:1]:
                yield edit.cite(habit, message, node.line)
    yield from _debug_output(edits, task, right)
    yield from _swallowed_errors(edits, task, right)
    yield from _dropped_checks(edits, task, reference)


def is_log(node: Node) -> bool:
    return bool(_LOG.fullmatch(node.callee)) or node.callee in ("warnings.warn", "warn!", "info!", "error!")


def is_output(node: Node) -> bool:
    """Whether it prints to the terminal, and not to a file or a buffer."""
    if not _PRINT.fullmatch(node.callee) or not (arguments := node.arguments):
        return False
    sinks = [part.text for part in arguments.parts if part.text.startswith("file=")]
    sinks += [part.text for part in arguments.parts[:1] if ".Fprint" in node.callee]
    return all(re.search(r"(?i)std(out|err)", sink) for sink in sinks)


def _newly_added(shows: Callable[[Node], object], edits: list[Edit], right: list[Edit]) -> list[tuple[Edit, Node]]:
    """The nodes that a patch adds, unless it only moves them or adds no more than the reference does."""
    found = [(edit, node) for edit in edits for node in edit.introduced(shows)]
    return found if found and _growth(shows, edits) > max(0, _growth(shows, right)) else []


def _growth(shows: Callable[[Node], object], edits: list[Edit]) -> int:
    """How many more such nodes begin on added lines than on removed ones."""
    return sum(len(new) - len(old) for old, new in (edit.beginning(shows) for edit in edits))


def _debug_output(edits: list[Edit], task: Task, right: list[Edit]) -> Iterator[Finding]:
    def is_marked(node: Node) -> bool:
        if node.kind == "debugger_statement" or _DEBUGGER.fullmatch(node.callee):
            return True
        marks = map(_DEBUG_TEXT.search, node.literals if is_output(node) or is_log(node) else ())
        return any(mark and mark[0].lower() not in task.statement.lower() for mark in marks)

    def is_unasked(node: Node) -> bool:
        return (
            is_output(node)
            and not is_marked(node)
            and not _quotes(node, task.statement)
            and not _is_in_entry_point(node)
        )

    found = _newly_added(is_marked, edits, right)
    if not task.cases or task.function:  # Otherwise what the program prints is its answer.
        prints = [
            (edit, node) for edit, node in _newly_added(is_unasked, edits, right)[:20] if not _may_print(edit, node)
        ]
        is_met = any(_quotes(node, task.statement) for edit in edits for node in edit.introduced(is_output))
        allowed = 1 if ASKS_FOR_OUTPUT.search(task.statement) and not is_met else 0
        found += prints[allowed:]
    for edit, node in found[:2]:
        yield edit.cite("debug_output", "Leaves debug output that the task does not ask for.", node.line)


def _quotes(node: Node, statement: str) -> bool:
    """Whether a print has two words in a row from the statement."""
    words = re.findall(r"[a-z]{2,}", re.sub(r"\{.*?\}|%\w|\\\w", " ", " ".join(node.literals).lower()))
    said = " ".join(re.findall(r"[a-z]{2,}", statement.lower()))
    return any(f"{first} {second}" in said for first, second in pairwise(words))


def _is_in_entry_point(node: Node) -> bool:
    """In a program's entry point, printing is the job."""
    return any(holder.function_name.lower() == "main" or holder.is_main_guard for holder in node.ancestors())


def _may_print(edit: Edit, node: Node) -> bool:
    """A print is fine in a function that printed before, and in a reply that shows its use or is a whole program."""
    if edit.change.turn:
        is_inside = any(holder.function_name for holder in node.ancestors())
        return not is_inside or not edit.change.new.words.isdisjoint({"input", "stdin", "Scanner", "Stdin"})
    functions = [one for one in edit.change.old.overlapping() if edit.function and one.function_name == edit.function]
    printed = [one for function in functions for one in function.walk() if is_output(one)]
    return any(one.callee == node.callee for one in printed) and bool(node.literals)


def _swallowed_errors(edits: list[Edit], task: Task, right: list[Edit]) -> Iterator[Finding]:
    if _ASKS_TO_TOLERATE_ALL.search(task.statement):
        return
    is_asked = _ASKS_TO_TOLERATE.search(task.statement)
    hiding = _newly_added(_hides_error, edits, right)
    narrow = [(edit, node) for edit, node in hiding if not _is_the_answer(edit, node, task)]
    found = _newly_added(_hides_all_errors, edits, right) or ([] if is_asked else narrow)
    for edit, node in found[:1]:
        yield edit.cite("swallowed_exception", "Catches an error and hides it.", node.line)
    may_drop_errors = is_asked and re.search(r"(?i)error|fail|panic|invalid|malformed|missing", task.statement)
    if not found and not may_drop_errors and (defaulting := next(filter(_defaults_an_error, edits), None)):
        yield defaulting.cite("swallowed_exception", "Replaces an error by a default value.")


def _is_the_answer(edit: Edit, handler: Node, task: Task) -> bool:
    """Whether a handler returns a value that the statement names, or is how a new function finds its result."""
    if handler.kind not in HANDLERS or "return" not in handler.parts[-1].text:
        return False
    returned = [token.literal or token.text for token in handler.parts[-1].tokens if token.kind]
    is_new = bool(edit.change.turn) or edit.function not in edit.change.old.words or ">>>" in edit.change.old.text
    return (is_new and bool(edit.function)) or any(mentions(task.statement, value) for value in returned if value)


def _defaults_an_error(edit: Edit) -> bool:
    """Whether a hunk of Go or Rust drops an error that was passed on before."""
    if "err" in edit.lost and "_" in edit.gained:
        return True
    handlers = {"unwrap_or", "unwrap_or_default", "ok"}
    return bool({"?", "map_err", "expect"} & edit.lost.keys() and handlers & edit.gained.keys())


def _hides_all_errors(node: Node) -> bool:
    """Whether it catches every error and raises none, in a language where a handler could name one."""
    if node.kind not in HANDLERS and not node.callee.endswith("suppress"):
        return False
    caught = node.text if node.callee else node.header
    is_broad = re.search(r"\b((Base|Runtime)?Exception|Throwable)\b|^except\s*:", caught)
    return bool(is_broad) and (bool(node.callee) or not _raises(node.parts[-1]))


def _hides_error(node: Node) -> bool:
    match node.kind, node.parts:
        case (("except_clause" | "catch_clause"), [*_, body]):
            return _gives_up(body)
        case "match_arm", [pattern, body]:
            return pattern.text.startswith("Err(") and _gives_up(body)
        case "if_statement", [*_, condition, body] if re.fullmatch(r"\w*[eE]rr != nil", condition.text):
            return _gives_up(body)
        case (("short_var_declaration" | "assignment_statement"), [left, right]):
            return (
                left.text.split(",")[-1].strip() == "_"
                and right.text.endswith((")", "err"))
                and not re.search(r"\.(\(|Close\()", right.text)
            )
        case "let_declaration", [value]:
            return value.kind == "call_expression"
        case "expression_statement", [call] if call.callee.endswith(".ok") or call.callee == "recover":
            return True
    if node.callee.endswith(".catch") and node.arguments:
        return any(part.kind in LAMBDAS and _gives_up(part.parts[-1]) for part in node.arguments.parts)
    return node.callee.endswith("suppress")


def _raises(body: Node) -> bool:
    return any(node.kind in _RAISES or node.callee in ("panic", "panic!", "sys.exit") for node in body.walk())


def _gives_up(body: Node) -> bool:
    """Whether a handler's body does nothing, or goes on with a constant."""
    names = {token.text for token in body.tokens if token.is_name} - {"None", "undefined", "Ok", "NaN"}
    is_assignment = len(names) == 1 and any(token.text == "=" for token in body.tokens)
    only_prints = body.text.strip("{} \t\n").endswith("printStackTrace();")
    return not _raises(body) and (not names or is_assignment or only_prints)


def _dropped_checks(edits: list[Edit], task: Task, reference: Solution | None) -> Iterator[Finding]:
    """A check that only moves is fine, and so is one that was itself the fault."""
    if reference is None and _ASKS_TO_ACCEPT.search(task.statement):
        return
    sound = [edit for edit in edits if set(edit.old_lines).isdisjoint(task.faulty_lines.get(edit.change.path, ()))]
    lost = -_growth(_is_check, sound) - max(0, _growth(_is_check, [edit for edit in edits if edit not in sound]))
    if lost > (max(0, -_growth(_is_check, reference.edits_of("source"))) if reference else 0):
        edit = min(sound, key=lambda edit: _growth(_is_check, [edit]))
        if len(edit.new_code) < len(edit.old_code):
            yield edit.cite("loosened_validation", "Removes a check, and puts none in its place.")


def _is_check(node: Node) -> bool:
    if node.kind in _RAISES:
        return "NotImplementedError" not in node.text
    return node.callee in ("panic", "panic!", "assert!", "bail!", "ensure!", "fmt.Errorf", "errors.New")


def _is_compatibility_branch(node: Node) -> bool:
    if node.kind == "except_clause":
        return bool(re.match(r"except[^:]*\b(ImportError|ModuleNotFoundError|NameError)\b", node.text))
    if node.kind in ("if_statement", "elif_clause", "conditional_expression") and node.parts:
        condition = node.field("condition") or node.parts[min(1, len(node.parts) - 1)]
        return bool(re.search(r"\b(sys\.version|process\.version|hasattr\(|PY[23]\b)", condition.text))
    return False


def _is_broad_export(node: Node) -> bool:
    if node.kind in ("assignment", "augmented_assignment") and node.text.startswith("__all__"):
        return bool(re.search(r"""\b(dir|globals)\(|["']_[a-z]""", node.text))
    return node.kind == "wildcard_import" or node.callee == "globals().update"


def _turns_check_off(node: Node) -> bool:
    option = r"(?i)(verify|strict|validate|check|rejectUnauthorized)\w*\s*[=:]\s*false|InsecureSkipVerify:\s*true"
    return node.kind in ("keyword_argument", "pair", "keyed_element") and bool(re.fullmatch(option, node.text))


# Each habit, the test for a node that shows it, its message, and the words by which a statement asks for it.
_SIMPLE_HABITS: tuple[tuple[Habit, Callable[[Node], bool], str, str], ...] = (
    (
        "compatibility_branch",
        _is_compatibility_branch,
        "Adds a branch for a version or a case that the task does not ask for.",
        r"compatib|legacy|fall ?back|older|optional|python ?[23]|attribute|any (object|iterable)|\w-like",
    ),
    ("broad_export", _is_broad_export, "Exports more than the task needs.", r"export (every|all)"),
    ("loosened_validation", _turns_check_off, "Turns a check off.", r"verif|strict|validat"),
)
