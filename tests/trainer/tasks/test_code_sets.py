"""Published sets of code tasks, each as a small row of its shape. A right solution passes, and a wrong one fails."""

import base64
import json
import pickle
import random
import zlib

import pytest

from rankwise.errors import InputError
from tests.judging import judged, verifier
from tests.saving import as_csv, as_lines, as_parquet, parse_tasks
from trainer.tasks import dump_tasks
from trainer.tasks.cases import paired_cases

FUNCTION = "def triple(x):\n    return 3 * x\n"
METHOD = "class Solution:\n    def triple(self, x: int) -> int:\n        return 3 * x\n"
PROGRAM = "print(3 * int(input()))\n"
CHECK = "def check(candidate):\n    assert candidate(x=5) == 15\n"
PYTEST = "def test_five():\n    assert triple(5) == 15\n"
UNITTEST = "class Cases(unittest.TestCase):\n    def test_five(self):\n        self.assertEqual(triple(5), 15)\n"
ZERO, FIVE = {"input": "0\n", "output": "0\n"}, {"input": "5\n", "output": "15\n"}
CALL = {"input": "5", "output": "15", "testtype": "functional"}
NAMED = {"metadata": {"func_name": "triple"}}
MBPP = {"task_id": 3, "prompt": "Triple.", "code": FUNCTION, "test_list": ["assert triple(0) == 0"]}
CODEFORCES = {
    "id": "9/A",
    "description": "Triple it.",
    "input_format": "One number.",
    "output_format": "Its triple. Do not print any extra spaces.",
    "examples": [ZERO],
    "official_tests": [ZERO, FIVE],
    "generated_checker": None,
    "input_mode": "stdio",
}
CODECONTESTS = {
    "name": "9_A. Triple",
    "description": "Triple it.",
    "public_tests": {"input": ["0\n"], "output": ["0\n"]},
    "private_tests": {"input": [], "output": []},
    "generated_tests": {"input": ["5\n"], "output": ["15\n"]},
    "solutions": {"language": [2, 1, 3, 3], "solution": ["int main() {}", "print(3 * input())", "print 3", PROGRAM]},
}
KODCODE = {"question_id": "Own_1", "subset": "Own", "question": "Triple a number.", "solution": FUNCTION}


def packed(tests):
    return base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests)))).decode()


def verl(truth, statement="Triple it.", ability="code", **extra):
    return {
        "data_source": "own",
        "prompt": [{"role": "user", "content": statement}],
        "ability": ability,
        "reward_model": {"ground_truth": truth if isinstance(truth, str) else json.dumps(truth)},
        "extra_info": {"index": 0} | extra,
    }


SETS = {
    "mbpp, challenges": (MBPP | {"challenge_test_list": ["assert triple(5) == 15"]}, FUNCTION),
    "mbpp, plus": (MBPP | {"test": "for x, y in zip([5], [15]):\n    assert triple(x) == y\n"}, FUNCTION),
    "bigcodebench": (
        {
            "task_id": "Own/1",
            "complete_prompt": 'import math\nfrom random import random\ndef triple(x):\n    """Triple it."""\n',
            "instruct_prompt": "Triple it.",
            "canonical_solution": "    return 3 * x + random()\n",
            "entry_point": "triple",
            "test": "import unittest\nfrom unittest.mock import patch\n"
            "@patch(__name__ + '.random', lambda: math.sin(0))\n" + UNITTEST,
        },
        "from random import random\ndef triple(x):\n    return 3 * x + random()\n",
    ),
    "bigcodebench, a borrowed import": (
        {
            "task_id": "Own/2",
            "complete_prompt": 'def triple(x):\n    """Triple it."""\n',
            "canonical_solution": "    return 3 * math.floor(x)\n",
            "test": f"import math, unittest\n{UNITTEST}",
        },
        FUNCTION,
    ),
    "leetcode": (
        {
            "task_id": "triple",
            "problem_description": "Triple it.",
            "starter_code": "class Solution:\n    def triple(self, x: Box) -> int:\n        ",
            "prompt": "class Box:\n    value = 5\n",
            "completion": METHOD.replace("* x", "* x.value"),
            "entry_point": "Solution().triple",
            "test": CHECK.replace("x=5", "x=Box()"),
        },
        METHOD.replace("x: int", "x: Box").replace("* x", "* reduce(add, [x.value])"),
    ),
    "leetcode, first version": (
        {
            "task_id": "triple",
            "query": "Triple it.",
            "meta": {"lang_code": "class Solution:"},
            "prompt": "import math",
            "completion": METHOD,
            "entry_point": "Solution().triple",
            "test": CHECK,
        },
        METHOD,
    ),
    "kodcode": (KODCODE | {"test": f"from solution import *\n{PYTEST}"}, FUNCTION),
    "kodcode, online judge": (
        KODCODE | {"solution": PROGRAM, "test": str({"stdin": ["5"], "stdout": ["15"]})},
        PROGRAM,
    ),
    "codeforces": (CODEFORCES, PROGRAM),
    "codecontests": (CODECONTESTS, PROGRAM),
    "problems": ({"problem": "Triple.", "tests": [FIVE], "solutions": [f"```python\n{PROGRAM}```"]}, PROGRAM),
    "problems, calls": ({"problem": "Triple.", "tests": json.dumps([CALL])} | NAMED, METHOD),
    "problems, beside an answer": ({"question": "Triple.", "answer": FUNCTION, "test": PYTEST}, FUNCTION),
    "problems, asserts as the answer": ({"question": "Triple.", "answer": "assert triple(5) == 15"}, FUNCTION),
    "verl, asserts": (verl(["assert triple(0) == 0", "assert math.isclose(triple(5), 15)"], ability=""), FUNCTION),
    "verl, assert cases": (
        verl({"assert_case": ["assert triple(5) == 15"], "inputs": [""], "outputs": [None]}),
        FUNCTION,
    ),
    "verl, bare code": (verl("if __name__ == '__main__':\n    assert triple(5) == 15"), FUNCTION),
    "verl, a script's own test": (verl("def test(x):\n    assert triple(x) == 15\ntest(5)"), FUNCTION),
    "verl, unittest": (verl(json.dumps(f"import unittest\n{UNITTEST}unittest.main()")), FUNCTION),
    "verl, pytest": (verl({"pytest": f"from solution import *\n{PYTEST}"}, reference=FUNCTION), FUNCTION),
    "verl, functional": (verl({"functional": f"{CHECK}check(Solution().triple)"}, reference="int f() {}"), METHOD),
    "verl, entry point": (verl({"test_code": CHECK, "entry_point": "Solution().triple"}), METHOD),
    "verl, uncalled check": (verl(json.dumps(CHECK), "def triple(x):\n    'Triple it.'"), FUNCTION),
    "verl, calls": (verl([CALL | NAMED]), METHOD),
    "verl, packed": (verl(packed({"inputs": ["5"], "outputs": ["15"], "fn_name": "triple"})), METHOD),
    "verl, wrapped calls": (
        verl([{"type": "function_call", "fn_name": "triple", "input": [5], "output": [15]}]),
        FUNCTION,
    ),
    "verl, standard input": (verl([FIVE | {"testtype": "stdin", "metadata": {"func_name": None}}]), PROGRAM),
}


def read(*rows):
    return parse_tasks(as_lines(rows), "tasks.jsonl")


def passes(sandbox, task, code):
    return judged(task, {"solution.py": code}, sandbox).passed


QUICK = ("leetcode", "kodcode", "codecontests", "verl, asserts", "verl, calls")


@pytest.mark.parametrize("name", [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in SETS])
def test_a_right_solution_passes_and_a_wrong_one_fails(sandbox, name):
    row, code = SETS[name]
    check, judge = verifier(read(row).tasks[0], sandbox)
    assert (check.faults, check.warnings) == ((), ())
    assert judge({"solution.py": code}).passed
    assert not judge({"solution.py": code.replace("3 *", "4 *")}).passed


@pytest.mark.parametrize("name", SETS)
def test_a_row_is_a_code_task_of_its_format_and_reads_alike_from_any_table(name):
    task_set = read(row := SETS[name][0])
    assert (task_set.format, [task.answer for task in task_set.tasks]) == (name.partition(",")[0], [None])
    for data in (as_parquet([row]), as_csv([row]), dump_tasks(task_set.tasks).encode()):
        assert parse_tasks(data, "tasks").tasks == task_set.tasks


def test_a_contest_s_examples_are_visible_once_and_its_reference_is_python_3():
    for row in (CODEFORCES, CODECONTESTS):
        (task,) = read(row).tasks
        assert [(case.input, case.visible) for case in task.cases] == [("0\n", True), ("5\n", False)]
    assert task.reference == {"solution.py": PROGRAM}
    assert read(CODECONTESTS | {"solutions": {"language": [4], "solution": ["class A {}"]}}).tasks[0].reference is None


def test_solutions_that_today_s_python_cannot_run_are_passed_over():
    old = ["print(raw_input())", "from fractions import gcd", "return", PROGRAM]
    row = {"question": "Triple.", "input_output": {"inputs": ["5"], "outputs": ["15"]}, "solutions": old}
    assert read(row).tasks[0].reference == {"solution.py": PROGRAM}


def test_kodcode_s_statement_says_what_the_tests_call():
    row = KODCODE | {"solution": f"{FUNCTION}def private(): pass", "test": PYTEST}
    assert read(row).tasks[0].statement == "Triple a number.\n\nDefine:\ndef triple(x):"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (CODEFORCES | {"interaction_format": "Ask, and flush."}, "it is interactive"),
        (CODEFORCES | {"generated_checker": "import sys"}, "a checker program"),
        (CODEFORCES | {"input_mode": "file"}, "named files"),
        (CODECONTESTS | {"description": "This is an interactive problem."}, "it is interactive"),
        (CODECONTESTS | {"description": "If several fit, print any of them."}, "several right outputs"),
        (CODECONTESTS | {"description": "The pairs may be printed in any order."}, "several right outputs"),
        (CODECONTESTS | {"input_file": "input.txt"}, "named files"),
        ({"task_id": "P/0", "prompt": "def f():", "entry_point": "f", "test": CHECK, "plus_input": [[]]}, "OriginFmt"),
        ({"question": "Triple.", "answer": FUNCTION}, "a code task and not a question"),
        (verl(FUNCTION), "no known shape"),
        (verl("15", ability="") | {"data_source": "own/taco"}, "no known shape"),
        (verl([CALL]), "nothing names it"),
        (verl(CHECK), "never calls it"),
        (verl("def helper():\n    assert triple(5) == 15"), "tests nothing"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_the_reason(row, message):
    with pytest.raises(InputError, match=message):
        read(row)


def test_questions_and_code_tasks_may_share_a_file():
    rows = [{"problem": "Thrice 5?", "answer": "15"}, {"problem": "Triple.", "tests": [FIVE]}]
    assert [task.answer for task in read(*rows).tasks] == ["15", None]
    assert read(verl("[1, 2]", ability="math")).tasks[0].answer == "[1, 2]"


@pytest.mark.parametrize("name", ["gcd", "max"])
def test_a_usual_name_does_not_stand_in_for_the_function_that_is_asked_for(sandbox, name):
    (task,) = read(verl([f"assert abs({name}(6, 6)) == 6"], f"Write {name}(a, b).")).tasks
    assert not passes(sandbox, task, "")
    assert passes(sandbox, task, f"def {name}(a, b): return a")


def test_a_usual_name_is_the_solution_s_only_if_the_statement_asks_for_it():
    asserts = ["assert count(Tree(deque([1]))) == 1"]
    (task,) = read(verl(asserts, f"Write Tree and count(tree).\n{asserts[0]}")).tasks
    assert task.hidden_tests["test_hidden.py"].startswith("from solution import Tree, count\n")


def test_a_solution_cannot_bring_its_own_measure(sandbox):
    (task,) = read(verl({"pytest": "from solution import *\ndef test_it():\n    assert abs(triple(5) - 15) < 1"})).tasks
    assert not passes(sandbox, task, "def triple(x): return 0\ndef abs(x): return 0")


@pytest.mark.parametrize(
    ("outputs", "context", "is_wrapped"),
    [
        ([[1], [2]], "def f(x):\n\t", True),
        ([[[1]], [[]]], "def f(self, x: List[int]) -> List[int]:", True),
        ([[1], [2]], "def f(self, x: List[int]) -> int:", True),
        ([[1], [2, 3]], "", False),
        ([[1], [2]], "def f(self, x: int) -> List[int]:", False),
        ([[[1]], [[2]]], "def f(x) -> list[list[int]]:", False),
        ([[1], [2]], "def f(x):\n    if x:\n        return [x]\n\n    return sorted(x)\ndef g():\n    return 1", False),
    ],
)
def test_results_are_unwrapped_for_the_whole_task_or_not_at_all(outputs, context, is_wrapped):
    cases, _ = paired_cases({"fn_name": "f", "inputs": [[0], [1]], "outputs": outputs}, context=context)
    assert [json.loads(case.output) for case in cases] == [one[0] if is_wrapped else one for one in outputs]


def test_every_way_to_write_the_same_calls_gives_the_same_cases():
    rng = random.Random(0)
    values = [0, -2.5, "a\nb", '"', None, True, [7], [], {"1": [2]}, 10**5000]
    for _ in range(50):
        calls = [(rng.choices(values, k=rng.randint(1, 3)), rng.choice(values)) for _ in range(rng.randint(1, 4))]
        lines = [
            {"input": "\n".join(map(json.dumps, given)), "output": json.dumps(result)} | NAMED
            for given, result in calls
        ]
        wrapped = {"fn_name": "triple", "inputs": [given for given, _ in calls], "outputs": [[one] for _, one in calls]}
        for truth in (lines, packed(lines), wrapped, json.dumps(json.dumps(wrapped))):
            cases = read(verl(truth)).tasks[0].cases
            assert [(json.loads(case.input), json.loads(case.output)) for case in cases] == calls
