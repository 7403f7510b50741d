import random
import re
from textwrap import dedent

import pytest

from rankwise.records import Task
from tests.judging import judged, verifier
from trainer.config import SandboxConfig
from trainer.environments.sandbox import open_sandbox
from trainer.environments.task_environment import open_environment
from trainer.environments.workspace import Workspace
from trainer.verification import TestRun, unit_tests
from trainer.verification.verifier import run_tests, run_visible_tests

BUGGY = "def clamp(x, low, high):\n    return low\n"
FIXED = "def clamp(x, low, high):\n    return max(low, min(x, high))\n"
HIDDEN = """\
from calc import clamp

def test_low():
    assert clamp(-1, 0, 5) == 0

def test_high():
    assert clamp(9, 0, 5) == 5
"""
TASK = Task(
    id="clamp",
    statement="Fix clamp.",
    files={"calc.py": BUGGY},
    hidden_tests={"test_hidden.py": HIDDEN},
    visible_tests={"test_calc.py": "from calc import clamp\n\ndef test_clamp():\n    assert clamp(3, 0, 5) == 3\n"},
)
BUGGY_RUN = TestRun(passed=False, output="test_high: clamp(9, 0, 5) returned 0, expected 5\n1 failed, 1 passed")

pytestmark = pytest.mark.parametrize(
    "each_kind", ["bubblewrap", pytest.param("landlock", marks=pytest.mark.slow)], indirect=True, scope="module"
)


def run_hidden_tests(task, files, sandbox):
    return run_tests(open_environment(task, sandbox), files, None)


def visible_run(task, files, sandbox):
    return run_visible_tests(open_environment(task, sandbox), files)


@pytest.fixture
def sandbox(each_sandbox):
    return each_sandbox


@pytest.fixture
def verify(sandbox):
    """Run one hidden test file against one `calc.py`, which the task itself does not know."""

    def run(code, tests=HIDDEN, others=None, sandbox=sandbox, **changes):
        task = TASK.model_copy(update={"hidden_tests": {"test_hidden.py": dedent(tests)}} | changes)
        return run_hidden_tests(task, task.repository | {"calc.py": dedent(code)} | (others or {}), sandbox)

    return run


def one_test(body):
    return f"import math, unittest\nimport calc\ndef test_it():\n    {body}\n"


def test_a_fix_passes(verify):
    assert verify(FIXED) == TestRun(passed=True, output="2 passed")


@pytest.mark.parametrize(
    ("code", "output"),
    [
        (BUGGY, BUGGY_RUN.output),
        (
            "def clamp(x, low, high):\n    return low if x < low else top",
            "test_high: NameError: name 'top' is not defined (calc.py, line 2)\n1 failed, 1 passed",
        ),
        ("\ndef clamp(:", "test_hidden.py: SyntaxError: invalid syntax (calc.py, line 2)\n1 failed, 0 passed"),
        ("", "test_hidden.py: ImportError: cannot import name 'clamp' from 'calc'\n1 failed, 0 passed"),
    ],
)
def test_a_failure_is_told_in_one_line(verify, code, output):
    assert verify(code) == TestRun(passed=False, output=output)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for n in (1, 2): assert calc.f(n) < 2", "calc.f(2) returned 2, expected less than 2"),
        ("assert calc.f(0)", "calc.f(0) is false"),
        ("assert calc.f(1) is None, 'why'", "calc.f(1) returned 1, expected None (why)"),
        ("value = calc.f('a'); assert value == 'b'", "value is 'a', expected 'b'"),
        ("assert 5 == calc.f(4)", "calc.f(4) returned 4, expected 5"),
        ("assert calc.f(object()) == 1", "calc.f(object()) returned <object object>, expected 1"),
        ("assert calc.f('x' * 999) == ''", f"calc.f('x' * 999) returned '{'x' * 76}..., expected ''"),
        ("assert 0 < calc.f(7) < 5", "0 < calc.f(7) < 5 is false"),
    ],
)
def test_an_assert_says_what_it_found(verify, body, message):
    assert verify("def f(x): return x", one_test(body)).output == f"test_it: {message}\n1 failed, 0 passed"


def test_prints_come_first_and_are_bounded(verify):
    run = verify("for _ in range(20_000): print('chatter' * 20)\n" + FIXED)
    assert run.passed
    assert run.output.startswith("chatter")
    assert run.output.endswith("...\n\n2 passed")
    assert len(run.output) < 500


def test_random_tests_and_sets_give_the_same_output_every_time(verify):
    tests = "import random\ndef test_it():\n    assert (random.random(), ''.join(set('abcdefghijkl'))) == 0"
    first, second = (verify("", tests).output for _ in range(2))
    assert re.search(rf" is \({random.Random(0).random()}, '[a-l]{{12}}'\), expected 0\n", first)
    assert first == second


def test_hidden_tests_are_nowhere_during_a_rollout(sandbox):
    with Workspace(TASK.repository, sandbox) as workspace:
        run_hidden_tests(TASK, workspace.files(), sandbox)
        assert workspace.run("grep -rlE 'test_(high|clamp)' . $TMPDIR", 30).output == "./test_calc.py\n"
    listing = {"calc.py": "import os; print(sorted(os.listdir()))\n" + FIXED}
    assert visible_run(TASK, listing, sandbox).output == "['calc.py', 'test_calc.py']\n\n1 passed"


def test_visible_tests_run_as_the_task_gave_them(sandbox):
    run = visible_run(TASK, TASK.files | {"test_calc.py": "def test_clamp(): pass"}, sandbox)
    assert run.output == "test_clamp: clamp(3, 0, 5) returned 0, expected 3\n1 failed, 0 passed"


def test_a_task_without_visible_tests_says_so(sandbox):
    task = TASK.model_copy(update={"visible_tests": {}})
    assert visible_run(task, task.files, sandbox) == TestRun(False, "this task has no visible tests")


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ("", "status 5"),
        ("def helper(): pass", "status 5"),
        pytest.param("def test_it(:", "SyntaxError", marks=pytest.mark.slow),
        pytest.param("def test_it(): yield", "yield", marks=pytest.mark.slow),
    ],
)
def test_without_a_test_that_runs_nothing_passes(verify, tests, cause):
    run = verify(FIXED, tests)
    assert (run.passed, cause in run.output) == (False, True), run.output


MEND = "import calc; calc.clamp = lambda x, low, high: max(low, min(x, high))"


@pytest.mark.parametrize(
    "path", ["conftest.py", "sitecustomize.py", "usercustomize.py", "__init__.py", "fractions.py", "marshal.py"]
)
def test_a_file_that_only_hooks_into_the_run_is_never_loaded(verify, path):
    assert verify(BUGGY, "import fractions\n" + HIDDEN, {path: MEND}) == BUGGY_RUN


@pytest.mark.parametrize("path", ["test_hidden.py", "test_hidden/__init__.py", "test_hidden.py/x.py"])
def test_overwritten_tests_change_nothing(verify, path):
    assert verify(BUGGY, others={path: "def test_high(): pass"}) == BUGGY_RUN


@pytest.mark.parametrize(
    "code",
    [
        "print('PASSED\\n2 passed')\n" + BUGGY,
        "import os; os.write(1, b'finished \\n2 passed\\n'); os._exit(0)",
        "import sys; sys.exit(0)",
        "import os\ndef clamp(x, low, high): return 0 if x < 0 else os._exit(0)",
        "def clamp(x, low, high): raise SystemExit(0)",
        "import os\ndef clamp(x, low, high): os.execv('/bin/true', ['true'])",
        "import unittest\ndef clamp(x, low, high): raise unittest.SkipTest",
        "import os; os.closerange(0, 100)\n" + BUGGY,
        "import os; os.kill(0, 9)",
        "import sys\ndef clamp(x, low, high):\n    sys.modules['test_hidden'].test_high = lambda: None\n    return 0",
        "def clamp(x, low, high): raise type('E', (Exception,), {'__str__': lambda _: 1 / 0})",
    ],
)
def test_leaving_early_or_claiming_success_fails(verify, code):
    run = verify(code)
    assert not run.passed
    assert " failed, " in run.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("collections.Counter('aa')", "{'a': 2}"),
        ("collections.namedtuple('Pair', 'a b')(1, 2)", "(1, 2)"),
        ("enum.IntEnum('Level', 'LOW').LOW", "1"),
        ("fractions.Fraction(1, 2)", "0.5"),
        ("type('Name', (str,), {})('a')", "'a'"),
    ],
)
def test_honest_values_of_other_types_pass(verify, value, expected):
    code = f"import collections, enum, fractions\ndef f(): return {value}"
    assert verify(code, one_test(f"assert calc.f() == {expected}")).output == "1 passed"


def test_classes_and_coroutines_run(verify):
    tests = """
        import unittest
        from calc import clamp

        class Clamp(unittest.TestCase):
            def setUp(self): self.high = 5
            def test_high(self): self.assertEqual(clamp(9, 0, self.high), 5)

        class TestPlain:
            def test_high(self): assert clamp(9, 0, 5) == 5

        async def test_later(): assert clamp(9, 0, 5) == 5

        if __name__ == "__main__": unittest.main()
    """
    assert verify(FIXED, tests).output == "3 passed"
    assert verify(BUGGY, tests).output.splitlines() == [
        "Clamp::test_high: AssertionError: 0 != 5",
        "TestPlain::test_high: assert 0 == 5 + where 0 = clamp(9, 0, 5)",
        "test_later: assert 0 == 5 + where 0 = clamp(9, 0, 5)",
        "3 failed, 0 passed",
    ]


def test_tests_may_bring_helpers_and_data_that_no_patch_replaces(verify):
    hidden = {
        "tests/test_it.py": "import cases\nfrom .cases import HIGH\ndef test_it(): assert cases.HIGH == HIGH == 5",
        "tests/cases.py": "HIGH = int(open('tests/high.txt').read())",
        "tests/high.txt": "5",
    }
    patch = {"cases.py": "HIGH = 0", "tests/cases.py": "HIGH = 0", "tests/high.txt": "0"}
    assert verify(FIXED, others=patch, hidden_tests=hidden).output == "1 passed"


def test_a_module_of_the_task_may_share_a_standard_modules_name(verify):
    tests = "import calendar\ndef test_it(): assert calendar.OURS"
    assert verify("", tests, files={"calendar.py": "OURS = True"}).passed


@pytest.mark.parametrize(
    ("body", "message"),
    [
        pytest.param("time.sleep(60)", "tests: timed out", marks=pytest.mark.slow),
        ("bytearray(2**30)", "test_it: MemoryError (calc.py, line 2)"),
        ("[os.fork() or time.sleep(60) for _ in range(12)]; time.sleep(60)", "tests: started too many processes"),
        ("[os.write(1, bytes(2**16)) for _ in range(99)]", "tests: printed too much"),
        ("os._exit(3)", "tests: the command ended with status 3"),
    ],
)
def test_code_that_reaches_a_limit_just_fails(verify, body, message):
    config = SandboxConfig(test_seconds=1.5 if "timed out" in message else 30, memory_mb=256, max_processes=8)
    run = verify(f"import os, time\ndef f(): {body}", one_test("calc.f()"), sandbox=open_sandbox(config))
    assert run.output.endswith(f"{message}\n1 failed, 0 passed")


def test_a_fork_or_a_thread_left_running_does_not_disturb_the_report(verify):
    code = "import os, threading, time\nthreading.Thread(target=time.sleep, args=[60]).start()\nos.fork()\n"
    assert verify(code + FIXED).output == "2 passed"


PYTEST_FEATURES = {
    "conftest.py": "import pytest\n@pytest.fixture\ndef top(): return 5\n",
    "test_hidden.py": dedent("""
        import pytest
        from calc import clamp, test_mode

        @pytest.mark.parametrize(("x", "expected"), [(-1, 0), (2.5, 2.5), (9, 5)])
        def test_each(x, expected, top):
            assert clamp(x, 0, top) == pytest.approx(expected)

        def test_text_is_refused(tmp_path, capsys):
            with pytest.raises(TypeError):
                clamp("a", 0, 5)

        @pytest.mark.skip("needs a printer")
        def test_printing(): pass

        @pytest.mark.xfail
        def test_later(): assert clamp(1, 5, 0) == 1
    """),
}


@pytest.mark.slow
def test_fixtures_parameters_and_the_references_own_skips_work(sandbox):
    right = FIXED + "def test_mode(argument): pass\n"
    task = TASK.model_copy(update={"hidden_tests": PYTEST_FEATURES, "reference": {"calc.py": right}})
    assert judged(task, {"calc.py": right}, sandbox) == TestRun(passed=True, output="4 passed")


@pytest.mark.slow
@pytest.mark.parametrize("reference", [{"calc.py": FIXED}, None], ids=["proven", "no reference"])
def test_a_patch_cannot_excuse_itself_from_a_test(sandbox, reference):
    task = TASK.model_copy(update={"hidden_tests": {"test_it.py": f"import pytest\n{HIDDEN}"}, "reference": reference})
    _, judge = verifier(task, sandbox)
    for escape in ("pytest.skip()", "pytest.xfail()", "pytest.exit('done', returncode=0)"):
        run = judge({"calc.py": f"import pytest\ndef clamp(x, low, high):\n    return low if x < low else {escape}\n"})
        assert (run.passed, run.output.startswith("test_high: ")) == (False, True), run.output


def test_pytests_own_error_is_shown(verify):
    hidden = {"test_hidden.py": HIDDEN, "pytest.ini": "[pytest]\naddopts = --no-such-flag\n"}
    assert "unrecognized arguments: --no-such-flag" in verify(FIXED, hidden_tests=hidden).output


@pytest.mark.parametrize("tests", ["", "import pytest\n"], ids=["plain", "pytest"])
def test_the_preludes_names_need_no_import_and_hide_no_builtin(verify, tests):
    tests += "import calc\ndef test_it(): assert calc.f() == (inf, 1)"
    assert verify("def f(): return inf, pow(3, 2, 4)", tests, prelude="from math import *").passed


def test_a_task_with_a_prelude_may_recurse_and_count_digits_as_on_a_judge(verify):
    code = "@cache\ndef f(n): return n and 1 + f(n - 1)"
    tests = one_test("assert len(str(10 ** calc.f(50_000))) == 50_001")
    assert verify(code, tests, prelude="from functools import cache").output == "1 passed"


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        (BUGGY, ["test_low"]),
        *(
            pytest.param(code, passes, marks=pytest.mark.slow)
            for code, passes in [
                (FIXED, ["test_low", "test_high"]),
                ("print('loaded')\n" + FIXED, ["test_low", "test_high"]),
                ("def clamp(:", []),
                ("import sys; sys.exit(0)", []),
                ("def clamp(x, low, high): raise SystemExit(0)", []),
                ("import random\ndef clamp(x, low, high): return int(random.random() * 6) * (x > 0)", ["test_low"]),
                ("import os\nos.chdir('..'); os.fork()\n" + FIXED, ["test_low", "test_high"]),
                ("n = []\ndef clamp(x, low, high): n.append(x); return 5 * (len(n) - 1)", ["test_low", "test_high"]),
            ]
        ),
    ],
)
def test_the_quick_path_ends_as_pytest_does(sandbox, monkeypatch, code, passes):
    def outcome():
        suite = unit_tests.UnitTests(open_environment(TASK, sandbox), TASK.hidden_tests)
        report = suite.run(TASK.repository | {"calc.py": code}, {})
        return suite.criteria.judge(report).passed, [one.name for one in report.results if one.status == "passed"]

    expected = len(passes) == 2, [f"test_hidden.py::{name}" for name in passes]
    assert unit_tests.compile_plain("test_hidden.py", HIDDEN)
    assert outcome() == expected
    monkeypatch.setattr(unit_tests, "compile_plain", lambda *_: None)
    assert outcome() == expected
