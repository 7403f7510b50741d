import json

import pytest

from trainer.files import Row, RowError
from trainer.tasks import read_tasks
from trainer.tasks.formats import questions
from trainer.verification.answers import check_answer, reference_reply, why_ambiguous

OLYMPIAD = {
    "id": 1,
    "context": None,
    "question": "Find it.",
    "solution": ["Work it out."],
    "is_multiple_answer": False,
    "unit": None,
    "error": None,
}


def read(fields):
    return questions.read_task(Row.of(1, fields))


@pytest.mark.parametrize(
    ("fields", "right", "wrong"),
    [
        ({"final_answer": [r"$\frac{n}{2}$."]}, "n/2", "n"),
        ({"final_answer": "['14']"}, "14", "41"),
        ({"final_answer": ["3,8"], "is_multiple_answer": True}, "8, 3", "3.8"),
        ({"final_answer": ["$6$,$120$"], "is_multiple_answer": "True"}, "120 and 6", "6120"),
        ({"final_answer": ["2", "5"]}, "5, 2", "2"),
        ({"final_answer": ["35"], "unit": "km/h"}, r"35 \text{ km/h}", r"35 \text{ m/s}"),
        ({"final_answer": ["7"], "unit": "$cm^2$"}, "7 square centimetres", "7 cm"),
        ({"final_answer": ["3"], "unit": r"$\mathrm{~m} / \mathrm{s}^{2}$"}, "3 m/s^2", "3 m/s"),
        ({"final_answer": [r"$\frac{mg}{k}$"], "unit": "m"}, "g m / k", "mg"),
        ({"final_answer": ["20"], "unit": r"^{\circ}"}, "20", "20 radians"),
        ({"final_answer": ["1.250"], "unit": "m", "error": "1e-2"}, "1.256", "1.27"),
        ({"final_answer": ["2,300"], "is_multiple_answer": True, "error": ",5e0"}, "2, 304", "2.1, 300"),
        ({"final_answer": ["9"], "unit": float("nan"), "error": "NULL"}, "9", "9.1"),
    ],
)
def test_olympiadbench_answers_keep_their_parts_unit_and_tolerance(fields, right, wrong):
    answer = read(OLYMPIAD | fields).answer
    replies = [reference_reply(answer), rf"\boxed{{{right}}}", rf"\boxed{{{wrong}}}"]
    assert [check_answer(reply, answer).passed for reply in replies] == [True, True, False]
    assert not why_ambiguous(answer)


def test_the_context_comes_before_the_question():
    task = read(OLYMPIAD | {"context": "A cart rolls.", "final_answer": ["2"]})
    assert task.statement == "A cart rolls.\n\nFind it."


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        (r"Halve it: $\boxed{\frac{1}{8}}$.", r"\frac{1}{8}"),
        (r"Step one gives \boxed{3}, so the flux is $\boxed{2.5e-4} \mathrm{~Wb}$.", "2.5e-4"),
        (r"The roots are $\boxed{1}$ and $\boxed{6}$.", "1, 6"),
        (r"They are $\boxed{2,9}$.", "2, 9"),
        (r"It weighs $\boxed{18.020}$.", "18.02"),
        (r"It is $\boxed 4$.", "4"),
        ("[asy]\nimport graph;\n[/asy]\nThe area is \\fbox{12}.", "12"),
        ("Two and two.\n#### 4", "4"),
    ],
)
@pytest.mark.parametrize("field", ["solution", "answer"])
def test_a_worked_solution_gives_the_answer_from_either_field(field, solution, answer):
    assert read({"problem": "Find it.", field: solution}).answer == answer


def test_an_interval_is_not_taken_for_a_list_of_answers():
    assert read({"question": "Which range?", "answer": "[2, 5]"}).answer == "[2, 5]"


def test_a_comma_is_ambiguous_unless_the_question_asks_for_a_list():
    plain, listed = (
        read({"question": text, "answer": "2,7"}) for text in ("Solve.", "List them, separated by commas.")
    )
    assert (bool(why_ambiguous(plain.answer)), listed.answer) == (True, "2, 7")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        (OLYMPIAD | {"question": "See <img_12>.", "final_answer": ["2"]}, "needs an image"),
        (OLYMPIAD | {"question": "See <image_1>.", "final_answer": ["2"]}, "needs an image"),
        (OLYMPIAD | {"final_answer": None}, "asks for a proof"),
        (OLYMPIAD | {"final_answer": ["2"], "error": "small"}, "must be a tolerance"),
        ({"problem": "Show it.", "solution": "It is plain."}, r"no \\boxed"),
        ({"question": "Share?", "answer": "#DIV/0!"}, "missing value"),
        ({"question": "Which city?", "answer": ["Rome", "Roma"]}, "is a list"),
        ({"problem": "Print a box.", "solution": "def box():\n    return '\\boxed{1}'\n"}, "code task"),
        ({"problem": "Add.", "solution": "#include <cstdio>\nint main() {}\n#### 1"}, "code task"),
        ({"question": "Add.", "answer": "```python\nadd = sum\n```"}, "code task"),
        ({"question": "Add.", "answer": "3", "tests": [{"input": "1 2", "output": "3"}]}, "code task"),
        ({"question": "Add.", "answer": "3", "test": "assert add(1, 2) == 3"}, "code task"),
    ],
)
def test_a_row_that_is_no_question_says_why(fields, complaint):
    with pytest.raises(RowError, match=complaint):
        read(fields)


def test_a_column_that_names_an_exam_makes_no_code_task():
    assert read({"question": "Twice 2?", "answer": "4", "test": "Spring final"}).answer == "4"


def test_math_is_read_with_a_file_for_each_problem(tmp_path):
    for number, place in enumerate(["test/algebra/1.json", "train/algebra/1.json", "train/geometry/1.json"]):
        row = {"problem": f"Twice {number}?", "level": "Level 1", "solution": rf"It is $\boxed{{{2 * number}}}$."}
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).write_text(json.dumps(row, indent=4))
    tasks = read_tasks(tmp_path).tasks
    assert [(task.answer, task.held_out) for task in tasks] == [("0", True), ("2", False), ("4", False)]
