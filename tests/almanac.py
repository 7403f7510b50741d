"""A task with weak tests, and a group in which one passer gets century years wrong."""

from rankwise.diffs import make_patch
from rankwise.records import Assessment, Counterexample, Finding, Group, Rollout, Scores, Task, Verdict

PATH = "almanac/months.py"
START = '''DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def days_in_month(year, month):
    """Months are counted from 1."""
    return DAYS[month - 1]
'''
TESTS = """from almanac.months import days_in_month


def test_february():
    assert days_in_month(2024, 2) == 29
    assert days_in_month(2023, 2) == 28
    assert days_in_month(2000, 2) == 29


def test_other_months():
    assert days_in_month(2100, 1) == 31
    assert days_in_month(1900, 4) == 30
"""


def leaping_when(condition):
    return {PATH: START.replace("    return", f"    if month == 2 and {condition}:\n        return 29\n    return")}


RIGHT = leaping_when("year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)")
NAIVE = leaping_when("year % 4 == 0")
TASK = Task(
    id="leap-years",
    statement="days_in_month() gives 28 for February of a leap year. It should follow the Gregorian calendar.",
    files={"almanac/__init__.py": "", PATH: START},
    target=PATH,
    hidden_tests={"tests/test_months.py": TESTS},
    reference=RIGHT,
)


def almanac_group(source="almanac"):
    """A is right, B passes and is wrong, and C fails."""
    changes = {"right": RIGHT, "naive": NAIVE, "wrong": leaping_when("year % 2")}
    common = {"seed": 0, "policy_version": 0, "prompt": (), "turns": (), "stop_reason": "submitted", "test_output": ""}
    rollouts = [
        Rollout(
            id=name,
            outcome="failed" if name == "wrong" else "passed",
            patch=make_patch(TASK.files, TASK.files | files),
            **common,
        )
        for name, files in changes.items()
    ]
    return Group(task=TASK.id, source=source, statement=TASK.statement, rollouts=rollouts)


def wrong_result(year=2100, **changes):
    call = f"days_in_month({year}, 2)"
    example = Counterexample(
        imports=("from almanac.months import days_in_month",),
        expression=call,
        got="29",
        expected="28",
        witness="reference",
        assertion=f"assert {call} == 28",
    )
    message = f"{call} gives 29, where the reference gives 28."
    example = Counterexample.model_validate(dict(example) | changes)
    return Finding(kind="wrong_result", message=message, path=PATH, line=6, counterexample=example)


def verdict_with(*findings, note=""):
    assessments = {
        "right": Assessment(scores=Scores()),
        "naive": Assessment(scores=Scores(precision=2), findings=findings),
    }
    return Verdict(grader="evidence", assessments=assessments, ranking=(("right",), ("naive",)), note=note)
