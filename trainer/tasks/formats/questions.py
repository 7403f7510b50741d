"""Questions with one right answer: GSM8K, MATH, MATH-500, Minerva, OlympiadBench and sets like them."""

import re

from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.tasks.boxed import boxes_in, is_link
from trainer.tasks.builders import id_of

FORMAT = "questions"
KEYS = frozenset({"question", "problem", "answer", "final_answer", "solution"})

_TESTS = re.compile(r"(\w+_)?(tests?|testcases|asserts)(_(cases|list|code))?|input_output|entry_point|starter_code")
_CODE = re.compile(
    r"^[ \t]*(```(py|c|j|go|rust|ts)|def \w+\(.*:|class \w+(\(.*\))?:|from [\w.]+ import |import [\w.]+( as \w+|;)?$"
    r"|#include\s*[<\"]|(public|static) (class|void|int)\b|(func|fn|function) \w+\(|print\(|assert \w+[(.])",
    re.MULTILINE,
)
_DRAWING = re.compile(r"\[asy\].*?(\[/asy\]|\Z)", re.DOTALL)
_DOLLARS = re.compile(r"(?<!\\)\$")  # Those around a formula.
_NO_VALUE = re.compile(r"nan|NaN|#?N/A|#(DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?")
_IMAGE = re.compile(r"<im(g|age)_?\d+>")
_ASKS_FOR_A_LIST = re.compile(r"separated by (a )?commas?|comma.separated", re.IGNORECASE)


def read_task(row: Row) -> Task:
    _refuse_other_kinds(row)
    statement = f"{_optional(row, 'context')}\n\n{row.text(row.first('question', 'problem'))}".removeprefix("\n\n")
    if _IMAGE.search(statement):
        raise RowError("it needs an image, and the policy is shown only text. Use the set's text-only files.")
    return question(id_of(row, statement), statement, _answer(row))


def question(name: str, statement: str, answer: object) -> Task:
    """Of a worked solution, the answer is what it boxes last, or else what follows its ####."""
    if isinstance(answer, bool) or not isinstance(answer, str | int | float):
        raise RowError("the answer must be text or a number.")
    final = _as_latex(_boxed(str(answer))) or str(answer).rpartition("####")[2].strip()
    if not final or not statement.strip():
        raise RowError("the question or its answer is empty.")
    if _NO_VALUE.fullmatch(final):
        raise RowError(f'the answer is "{final}", which a table writes for a missing value. Give the real answer.')
    if _CODE.search(final):
        raise RowError("its answer is code, so it is a code task and not a question. Give it tests.")
    if _ASKS_FOR_A_LIST.search(statement):
        final = _as_list(final)
    return Task(id=name, statement=statement.strip(), answer=final)


def _refuse_other_kinds(row: Row) -> None:
    if row.fields.get("choices") or row.fields.get("options"):
        raise RowError("it is multiple choice. Write the choices into the question, and give the right one's text.")
    if tests := [key for key in row.fields if _TESTS.fullmatch(key) and _holds_code(row.parsed(key))]:
        raise RowError(f'it has "{tests[0]}", so it is a code task and not a question. Map its columns.')
    is_proof = _optional(row, "question_type").lower() in ("theorem proof", "proof")
    if is_proof or ("is_multiple_answer" in row.fields and not _optional(row, "final_answer").strip("[]")):
        raise RowError("it asks for a proof, and has no final answer to compare. Use the set's open-ended files.")


def _holds_code(value: object) -> bool:
    """A column named "test" may also say which exam a question is from."""
    if isinstance(value, str):
        return "assert" in value or bool(_CODE.search(value))
    return isinstance(value, list | dict) and bool(value)


def _answer(row: Row) -> object:
    key = row.first("answer", "final_answer")
    if row.fields.get(key) in (None, "") and row.fields.get("solution"):
        return _answer_in_solution(row)
    answer = row.require(key)
    # As text, [2, 5] is an interval. A list that a table spells as text has its items in quotes.
    if isinstance(answer, list) or re.match(r"""\s*\[\s*['"]""", str(answer)):
        return _listed_answer(row, row.parsed(key))
    if isinstance(answer, str) and answer == _boxed(_optional(row, "solution")):
        return _as_latex(answer)
    return _listed_answer(row, [answer]) if "is_multiple_answer" in row.fields else answer


def _answer_in_solution(row: Row) -> str:
    solution = row.text("solution")
    if _CODE.search(_DRAWING.sub("", solution)):
        raise RowError("its solution is code, so it is a code task and not a question. Give it tests.")
    if answer := _boxed(solution):
        return _as_latex(answer)
    if marked := re.search(r"^####(.+)\s*\Z", solution, re.MULTILINE):
        return marked[1]
    raise RowError(r'it has no "answer" field, and its solution has no \boxed{} answer. Add either.')


def _listed_answer(row: Row, answers: object) -> str:
    """OlympiadBench's: one text in a list, which may hold several answers, with their unit and tolerances beside it."""
    if not isinstance(answers, list) or not all(type(answer) in (str, int, float) for answer in answers):
        raise RowError("the answer must be text, a number or a list of them.")
    if len(answers) > 1 and "final_answer" not in row.fields:
        raise RowError("its answer is a list. Give one answer, or if a reply must give them all, join them by commas.")
    text = ", ".join(_DOLLARS.sub("", str(answer)).strip().rstrip(".") for answer in answers)
    if row.number("is_multiple_answer"):
        text = _as_list(text)
    elif "is_multiple_answer" in row.fields:
        text = _as_latex(text)
    return text and text + _unit(row) + _tolerances(row)


def _unit(row: Row) -> str:
    """A unit that a reply could not be compared with is left out, so that the value alone decides."""
    unit = re.sub(r"\\(?:mathrm|text) *\{([^{}]*)\}|[$~]", r"\1", _optional(row, "unit")).replace("~", "").strip()
    if re.fullmatch(r"\\?%|\^\{?\\circ\}?", unit):
        return unit
    return rf" \text{{{unit}}}" if re.fullmatch(r"[a-zA-Z](?:[a-zA-Z /]|\^\{?-?\d\}?)*", unit) else ""


def _tolerances(row: Row) -> str:
    tolerances = [tolerance.strip() or "0" for tolerance in _optional(row, "error").split(",")]
    if not all(re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", tolerance) for tolerance in tolerances):
        raise RowError(f'"error" must be a tolerance such as 1e-2, not {_optional(row, "error")[:40]!r}.')
    return f" (within {', '.join(tolerances)})" if any(map(float, tolerances)) else ""


def _boxed(solution: str) -> str:
    """The last box, with those that are listed together with it."""
    boxes = boxes_in(solution)
    listed = boxes[-1:]
    for box in reversed(boxes[:-1]):
        if not is_link(re.sub(r"\bor\b", "", solution[box.end : listed[0].start])):
            break
        listed.insert(0, box)
    return ", ".join(dict.fromkeys(box.content for box in listed if box.content))


def _as_latex(answer: str) -> str:
    """LaTeX writes a decimal comma as {,}. So there, 4,5 is a list and 1.250 is a decimal, and neither is ambiguous."""
    if re.fullmatch(r"-?[1-9]\d*\.\d{3}", answer):
        return answer.rstrip("0").rstrip(".")
    return _as_list(answer) if re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", answer) else answer


def _as_list(answer: str) -> str:
    """A space after a comma shows that it separates answers. No answer begins as the 000 of 1,000 does."""
    return re.sub(r"(?<=\d),(?=\d)(?!0\d)", ", ", answer)


def _optional(row: Row, key: str) -> str:
    """Tables write a missing value in many ways."""
    text = str(row.fields.get(key)).strip()
    return "" if text.lower() in ("none", "null", "nan", "n/a") else text
