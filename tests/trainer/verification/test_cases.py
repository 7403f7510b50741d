import pytest

from rankwise.records import IoCase
from trainer.config import SandboxConfig
from trainer.environments.sandbox import open_sandbox
from trainer.environments.task_environment import TaskEnvironment
from trainer.tasks.builders import program
from trainer.tasks.cases import paired_cases
from trainer.verification.cases import run_cases
from trainer.verification.verifier import run_visible_tests

HALVE = program("halve", "Halve.", [IoCase(input="3\n", output="1.5\n", visible=True), IoCase(input="8", output="4.0")])
PAIR = program("pair", "Pair.", *paired_cases({"fn_name": "pair", "inputs": [[1, "a"]], "outputs": [[[1, "a"]]]}))


@pytest.mark.parametrize(
    ("task", "code", "output"),
    [
        (HALVE, "import sys\nprint('debug', file=sys.stderr)\nprint(int(input()) / 2 + 1e-9, '\\n')", "2 passed"),
        (HALVE, "print(1.5)", "case 2: '8' gave '1.5', expected '4.0'\n1 failed, 1 passed"),
        (HALVE, "print(1.5, 4.0)", "case 1: '3' gave '1.5 4.0', expected '1.5'\n1 failed, 0 passed"),
        (HALVE, "print(1.5)\n1 / 0", "case 1: ZeroDivisionError: division by zero\n1 failed, 0 passed"),
        (HALVE, "while True: print(1.5)", "case 1: printed too much\n1 failed, 0 passed"),
        (PAIR, "def pair(a, b):\n    print('debug')\n    return a, b", "1 passed"),
        (PAIR, "class Solution:\n    def pair(self, a: int, b) -> List:\n        return [a, b]", "1 passed"),
    ],
)
def test_outputs_are_compared_outside_the_sandbox(each_sandbox, task, code, output):
    assert run_cases(TaskEnvironment(task, each_sandbox), task.cases, {"solution.py": code}).output == output


@pytest.mark.parametrize(
    ("code", "seconds", "fault"),
    [
        ("import os\nos._exit(0)", 30, "gave ''"),
        ("class Yes:\n    __eq__ = lambda *_: True\ndef pair(a, b):\n    return Yes()", 30, "holds a Yes"),
        ("import time\ntime.sleep(600)", 0.3, "timed out"),
    ],
)
def test_an_early_exit_an_agreeable_object_and_a_hang_all_fail(code, seconds, fault):
    environment = TaskEnvironment(PAIR, open_sandbox(SandboxConfig(test_seconds=seconds)))
    run = run_cases(environment, PAIR.cases, {"solution.py": code})
    assert (run.passed, fault in run.output) == (False, True), run.output


def test_the_agent_runs_only_the_visible_cases(sandbox):
    assert run_visible_tests(TaskEnvironment(HALVE, sandbox), {"solution.py": "print(1.5)"}).output == "1 passed"


def call(code, arguments, result, reference=""):
    task = program(
        "f", "Do it.", *paired_cases({"fn_name": "f", "inputs": [arguments], "outputs": [result]}), "", reference
    )
    return task, {"solution.py": code}


def passes(sandbox, task, files):
    return run_cases(TaskEnvironment(task, sandbox), task.cases, files).passed


@pytest.mark.parametrize(
    "code",
    [
        "def down(n): return n and 1 + down(n - 1)\nprint(down(200_000) // 100_000)",
        "@cache\ndef down(n): return n and 1 + down(n - 1)\nprint(down(200_000) // 100_000)",
        "from threading import Timer\nfor _ in range(8): Timer(0.1, int).start()\nTimer(0.1, print, [2]).start()",
        "print(str(2 * 10**9000)[0])",
        "print(pow(3, 2, 7) * gcd(len(deque('a')), bisect.bisect([1], 1)))",
        "print(len(sys.stdin.readline()[:-1]) * len(sys.stdin.readline()[:-1]))",
        "import __main__\nvalue = 2\nif __name__ == '__main__':\n    print(__main__.value)\n    exit()",
    ],
)
def test_a_program_gets_what_a_judge_gives(each_sandbox, code):
    task = program("two", "Print 2.", [IoCase(input="ab\r\nc", output="2")])
    assert run_cases(TaskEnvironment(task, each_sandbox), task.cases, {"solution.py": code}).output == "1 passed"


def test_a_prelude_lends_its_names_and_replaces_neither_a_builtin_nor_the_solution_s(sandbox):
    task, files = call("STEP = 1\ndef f(): return [BASE, STEP, len('ab'), inf > 1]", [], [10, 1, 2, True])
    assert passes(sandbox, task.model_copy(update={"prelude": "BASE = STEP = 10\nlen = None"}), files)


def test_a_function_of_the_usual_imports_does_not_stand_in_for_the_solution(sandbox):
    task = program("gcd", "Do it.", [IoCase(input="[4, 6]", output="2")], "gcd")
    assert not passes(sandbox, task, {"solution.py": ""})
    assert passes(sandbox, task, {"solution.py": "gcd = None\nclass Solution:\n    def gcd(self, a, b): return 2"})


@pytest.mark.parametrize(
    ("value", "result", "is_right"),
    [
        ("{3: (0.1 + 0.2, None)}", {"3": [0.3, None]}, True),
        ("deque([1, 2])", [1, 2], True),
        ("__import__('fractions').Fraction(1, 4)", 0.25, True),
        ("os.write(1, b'debug')", 5, True),
        ("7**6000", 7**6000, True),
        ("{1, 2}", [1, 2], False),
        ("b'ab'", [97, 98], False),
    ],
    ids=range(7),
)
def test_a_result_is_compared_by_its_value(sandbox, value, result, is_right):
    assert passes(sandbox, *call(f"import os\ndef f(): return {value}", [], result)) == is_right


def test_keys_of_digits_are_numbers_or_text_as_the_reference_needs(sandbox):
    by_number, by_text = (f"def f(rows): return rows[0][{key!r}]['name']" for key in (-7, "-7"))
    for code in (by_number, by_text):
        for reference in ("", by_number, by_text):
            assert passes(sandbox, *call(code, [[{"-7": {"name": 4}}]], 4, reference)) == (reference in ("", code))
