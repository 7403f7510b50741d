import json
import random

import pytest

from rankwise.records import IoCase, Task
from trainer.verification.outputs import OutputJudge

PLAIN = OutputJudge(Task(id="t", statement="Print it."))


def accepts(given, wanted, statement="Solve it.", stdin="1", **fields):
    judge = OutputJudge(Task(id="t", statement=statement, **fields))
    return judge.accepts_output(IoCase(input=stdin, output=wanted), given)


def accepts_result(given, wanted):
    return PLAIN.accepts_result(IoCase(input="[]", output=json.dumps(wanted)), json.dumps(given))


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("no\n3", "NO\n3\n"),
        ("yes\n(())", "YES\n(())"),
        ("12.0", "12"),
        ("12", "12.000000"),
        ("0.000030000", "3e-05"),
        ("-0.000", "0.000"),
        ("123456789.1234", "123456789.12"),
        ("Case 1:  7 \n\n\nCase 2:  9", "Case 1: 7\r\nCase 2: 9\r\n"),
        ("3 1 2", " 3  1 2"),
        (" *  \n***\n\n", " *\n***"),
    ],
)
def test_the_same_output_may_be_written_another_way(given, wanted):
    assert accepts(given, wanted)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("", "0"),
        ("1 2 3", "1 2"),
        ("1 2 3\n4", "1 2\n3 4"),
        ("998244354", "998244353"),
        ("998244354.0", "998244353"),
        ("1e+18", "1000000000000000001"),
        ("9" * 5000, "9" * 4999 + "8"),
        ("101", "0101"),
        ("1_0", "10"),
        ("nan", "0.5"),
        ("inf", "1e+308"),
        ("1e99999999", "1.5"),
        ("0.3334", "0.333333"),
        ("True", "1"),
        ("hello", "Hello"),
        ("*\n***", " *\n***"),
        (" *\n**", "*\n**"),
        ("o o\nooo", "o   o\nooo"),
        ("1\n1 1\n1 2 1", "  1\n 1 1\n1 2 1"),
        ("++\n++", "++\n\n++"),
        ("42", "   42"),
    ],
)
def test_another_output_is_refused(given, wanted):
    assert not accepts(given, wanted)


def test_letter_case_counts_where_it_may_be_the_answer():
    assert not accepts("no", "NO", stdin="no")
    assert not accepts("no", "NO", "The output is case-sensitive.")
    assert not accepts("first", "First", "Compare the names, which are case-insensitive.")
    assert accepts("first", "First", "You may print each letter in any case.")


@pytest.mark.parametrize("bound", ["10^{-4}", "10^-4", "1e-4", "10 - 4", "$$$10^{\u22124}$$$"])
def test_the_statement_may_name_the_tolerance(bound):
    statement = f"The absolute or relative error must not exceed {bound}."
    assert accepts("0.33336", "0.333333", statement)
    assert not accepts("0.3336", "0.333333", statement)


def test_a_stated_tolerance_may_be_tighter_and_a_range_is_none():
    assert not accepts("0.5000001", "0.5", "Answers within 1e-9 are right.")
    assert not accepts("0.501", "0.5", "The difference is at most 10^9 - 2.")


def test_under_a_stated_tolerance_a_whole_number_may_be_a_rounded_one():
    statement = "The relative error must be below 10^{-6}."
    assert accepts("2000000000.01", "2000000000", statement)
    assert not accepts("2000000001", "2000000000", statement)


def test_a_task_may_leave_line_breaks_to_the_program():
    assert accepts("2\n5\n6", "2\n5 6", any_lines=True)
    assert not accepts("*\n***", " *\n***", any_lines=True)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (3, [3]),
        ([3], 3),
        (True, 1),
        ([0], [False]),
        ("3", 3),
        ("yes", "YES"),
        (None, []),
        (float("nan"), 1.5),
        (float("inf"), 1e308),
        (float(2**60), 2**60 + 1),
        (10**5000, 10**5000 + 1),
        ({"a": 1, "b": 2}, {"a": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_another_result_is_refused(given, wanted):
    assert not accepts_result(given, wanted)


def nested(rng, leaf, depth):
    """`leaf` among other values, in the same place for the same seed."""
    if not depth:
        return leaf
    items = [rng.choice([None, True, "word", rng.random(), rng.getrandbits(90)]) for _ in range(rng.randrange(3))]
    items.insert(rng.randint(0, len(items)), nested(rng, leaf, depth - 1))
    return dict(enumerate(items)) if rng.random() < 0.5 else tuple(items)


def test_at_any_depth_rounding_is_forgiven_and_a_wrong_number_is_not():
    for seed in range(300):
        rng = random.Random(seed)
        real, whole = rng.uniform(1, 10) * 10 ** rng.randrange(20), rng.getrandbits(rng.randrange(1, 200))
        for given, wanted, is_right in [(real * (1 + 1e-8), real, 1), (real * 1.0001, real, 0), (whole + 1, whole, 0)]:
            values = (nested(random.Random(seed), leaf, seed % 5) for leaf in (given, wanted))
            assert accepts_result(*values) == is_right
            assert accepts(f"total {given}", f"total {wanted}") == is_right


def test_shifting_any_line_of_any_drawing_spoils_it():
    rng = random.Random(0)
    for _ in range(300):
        lines = [" " * rng.randrange(4) + rng.choice("#x1") * rng.randint(1, 5) for _ in range(rng.randint(2, 5))]
        shifted = lines.copy()
        shifted[number] = " " + lines[number := rng.randrange(len(lines))]
        assert accepts("  \r\n".join(lines), "\n".join(lines))
        assert not accepts("\n".join(shifted), "\n".join(lines))


def test_a_large_sum_with_two_decimals_must_have_its_cents_right():
    case = IoCase(input="", output="1234567.89")
    assert [PLAIN.accepts_output(case, text) for text in ("1234567.10", "1234567.8900001")] == [False, True]
