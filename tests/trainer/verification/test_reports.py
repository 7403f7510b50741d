import time
from xml.sax.saxutils import quoteattr

import pytest

from trainer.environments.sandbox import CommandResult
from trainer.verification.reports import MAX_REPORT_BYTES, Report, read_junit
from trainer.verification.result_lines import read_result_lines


def report_of(results):
    return Report(tuple(results), CommandResult("", 0))


def passing(*names):
    cases = "".join(f"<testcase name={quoteattr(name)}/>" for name in names)
    return report_of(read_junit(f"<testsuite>{cases}</testsuite>"))


def outcomes(results):
    return [(result.name, result.status, result.message) for result in results]


def test_errors_fail_and_expected_failures_are_skipped():
    xml = """<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest">
    <testcase classname="oven" name="test_heats"/>
    <testcase classname="oven" name="test_cools"><failure message="assert 90 == 20">a traceback</failure></testcase>
    <testcase classname="oven" name="test_lights"><skipped/><error message="no bulb"/></testcase>
    <testcase classname="oven" name="test_cleans"><skipped type="pytest.xfail" message="later"/></testcase>
    <testcase classname="" name="hob"><error message="collection failure">hob.py:1: in module
E   KeyError: 'gas'</error></testcase>
    </testsuite></testsuites>"""
    assert outcomes(read_junit(xml)) == [
        ("oven.test_heats", "passed", ""),
        ("oven.test_cools", "failed", "assert 90 == 20"),
        ("oven.test_lights", "failed", "no bulb"),
        ("oven.test_cleans", "skipped", "later"),
        ("hob", "failed", "KeyError: 'gas'"),
    ]


def test_colours_in_a_message_do_not_spoil_the_report():
    xml = '<testsuite><testcase name="a"><failure>\x1b[31mtoo hot\x1b[0m\x07</failure></testcase></testsuite>'
    assert outcomes(read_junit(xml)) == [("a", "failed", "too hot")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: "",
        lambda: "<testsuite><testcase name='a'/>",
        lambda: "<recipe><testcase name='a'/></recipe>",
        lambda: "<testsuite><testcase name='\ud800'/></testsuite>",
        lambda: "<!DOCTYPE t [<!ENTITY e 'a'>]><testsuite><testcase name='&e;'/></testsuite>",
        lambda: "<?note <testsuite ?><!DOCTYPE t [<!ENTITY e 'a'>]><testsuite><testcase name='&e;'/></testsuite>",
        lambda: "<testsuite>" * 5000 + "<testcase name='a'/>" + "</testsuite>" * 5000,
        lambda: "<testsuite><testcase name='a'/>" + " " * MAX_REPORT_BYTES + "</testsuite>",
    ],
    ids=["empty", "cut short", "other XML", "no Unicode", "entity", "hidden entity", "deep", "huge"],
)
def test_bad_xml_gives_no_results(make):
    assert read_junit(make()) == []


@pytest.mark.parametrize(
    ("attributes", "spellings"),
    [
        ('classname="t.oven.Door" name="test_a[x/y]"', ["t/oven.py::Door::test_a[x/y]", "t.oven.Door.test_a[x/y]"]),
        ('classname="t.oven.Door" name="test_a" file="t/oven.py"', ["t/oven.py::Door::()::test_a"]),
        ('classname="t.oven.Door" name="test_a"', ["test_a (t.oven.Door)", "test_a (t.oven.Door.test_a)"]),
        ('classname="test" name="shuts"', ["oven shuts", "oven > shuts"]),
        ('classname="door shuts" name="door shuts"', ["door shuts", "door › shuts"]),
        ('classname="a.test.ts" name="door &gt; shuts"', ["a.test.ts > door > shuts", "door shuts"]),
        ('classname="example.test/oven" name="TestDoor/shuts"', ["TestDoor/shuts", "example.test/oven.TestDoor/shuts"]),
        ('classname="oven" name="door::shuts"', ["door::shuts", "oven door::shuts", "oven::door::shuts"]),
        ('classname="a.DoorTest" name="shuts"', ["a.DoorTest.shuts", "a.DoorTest#shuts", "shuts(a.DoorTest)"]),
        ('classname="a.DoorTest" name="shuts()"', ["a.DoorTest.shuts()", "a.DoorTest.shuts"]),
    ],
)
def test_a_test_is_found_by_each_usual_spelling(attributes, spellings):
    report = report_of(read_junit(f'<testsuite name="oven"><testcase {attributes}/></testsuite>'))
    assert [len(report.named(spelling)) for spelling in spellings] == [1] * len(spellings)


@pytest.mark.parametrize(
    "listed",
    ["b.py::test_a", "a.py::Door::test_a", "t/a.py::test_a", "test_a (b.Door)", "b.test_a", "a.py::test_b", "door"],
)
def test_a_namesake_elsewhere_never_counts(listed):
    assert passing("a.py::test_a", "a.py::test_b[1]", "c.py::Door::test_a", "door shuts").named(listed) == []


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        ("a.py::test_a[rye", ["a.py::test_a[rye loaf]", "a.py::test_a[rye roll]"]),
        ("a.py::test_a[/x.py]", ["a.py::test_a[/repo/one/x.py]", "a.py::test_a[/repo/two/x.py]"]),
        ("test_b", ["a.py::test_b", "b.py::test_b"]),
    ],
)
def test_a_cut_name_stands_for_all_that_it_fits_unless_it_is_a_full_name(listed, names):
    assert [result.name for result in passing(*names, "a.py::test_a[oat bun]").named(listed)] == names
    assert [result.name for result in passing(*names, listed).named(listed)] == [listed]


def test_ten_thousand_names_are_looked_up_quickly():
    began = time.process_time()
    report = passing(*(f"a.py::test_a[{number} loaves]" for number in range(10_000)))
    assert all(len(report.named(f"a.py::test_a[{number}")) == 1 for number in range(10_000))
    assert time.process_time() - began < 3


PRINTED = {
    "go": "=== RUN   TestA\n=== RUN   TestA/b\n    a_test.go:9: too hot\n--- FAIL: TestA (0.00s)\n"
    "    --- FAIL: TestA/b (0.00s)\n--- SKIP: TestC (0.00s)\n--- PASS: TestD (0.01s)\nFAIL\toven\t0.1s\n",
    "cargo": "running 3 tests\ntest a::b ... FAILED\ntest c ... ignored, slow\ntest d - should panic ... ok\n\n"
    "thread 'a::b' (7) panicked at src/lib.rs:3:5:\ntoo hot\nnote: run with a backtrace\n",
    "sympy": "=== test process starts ===\nt/test_a.py[3] \ntest_b F\ntest_c f\ntest_d noise\nok      [FAIL]\n\n"
    "___ t/test_a.py:test_b ___\n  File 'x', line 1\n    assert cool\nAssertionError: too hot\n\n",
    "tap": "TAP version 13\n# Subtest: a\n    # Subtest: b\n    not ok 1 - b\n      ---\n      error: |-\n"
    "        too hot\n        ok 9 - quoted\n      code: 'X'\n      ...\nok 2 - c # TODO\nok 3 - d \\# 1\n",
    "tape": "TAP version 13\n# a b\nok 1 is 3\nnot ok 2 is 4\n  ---\n    expected: too hot\n  ...\n"
    "# c\nok 3 x # SKIP\n# d\nok 4 is 3\n\n1..4\n# tests 4\n# pass  3\n",
    "node-tap": "TAP version 13\n# Subtest: b\n    ok 1 - is 3\n    not ok 2 - too hot\n    1..2\n"
    "not ok 1 - b # time=1.5ms\nok 2 - c # SKIP\n# Subtest: d\n    ok 1 - is 3\nok 3 - d # time=2ms\n",
    "mocha-tap": "not ok 1 a b\n  too hot\n  Error: too hot\n      at a.js:1\nok 2 c # SKIP -\nok 3 d\n1..3\n",
    "ava": "  - [skip] c\n  ✘ [fail]: a › b why\n  ✔ d (120ms)\n  ─\n\n  a › b\n\n  a.js:2\n\n"
    "   2: code\n\n  too hot\n\n  ─\n\n  1 test failed\n",
    "jest": "FAIL ./a.test.js\n  a\n    ✕ b (3 ms)\n  ○ skipped c\n  ✓ d\n\n"
    "  ● a › b\n\n    too hot\n\nTests: 3 total\n",
    "mocha": "\n  a\n    1) b\n  - c\n  ✔ d (90ms)\n\n  1 passing (2ms)\n\n"
    "  1) a\n       b:\n     Error: too hot\n      - 1\n",
    "vitest": " × a.js > a > b 2ms\n   → too hot\n ↓ a.js > c\n ✓ a.js > d 1ms\n\n Test Files  1 failed (1)\n",
}


@pytest.mark.parametrize(
    ("runner", "listed"),
    [
        ("go", ["TestA/b", "TestC", "oven.TestD"]),
        ("cargo", ["a::b", "c", "d - should panic"]),
        ("sympy", ["test_b", "t/test_a.py::test_c", "test_d"]),
        ("tap", ["a b", "c", "d # 1"]),
        ("tape", ["a b", "c", "d"]),
        ("node-tap", ["b", "c", "d"]),
        ("mocha-tap", ["a b", "c", "d"]),
        ("ava", ["a b", "c", "d"]),
        ("jest", ["a b", "c", "d"]),
        ("mocha", ["a b", "c", "d"]),
        ("vitest", ["a.js > a > b", "c", "d"]),
    ],
)
def test_result_lines_are_read(runner, listed):
    report = report_of(read_result_lines(PRINTED[runner]))
    (failed,), (skipped,), (passed,) = map(report.named, listed)
    assert (failed.status, skipped.status, passed.status) == ("failed", "skipped", "passed")
    assert "too hot" in failed.message
    assert len(report.results) == 3 + (runner == "go")


@pytest.mark.parametrize(("runner", "name"), [("tape", "is 4"), ("node-tap", "b too hot")])
def test_a_list_may_name_a_single_assertion(runner, name):
    report = report_of(read_result_lines(PRINTED[runner]))
    assert [one.status for one in (*report.named(name), *report.named("is 3"))] == ["failed", "passed", "passed"]


def test_the_test_in_which_tape_stops_has_failed():
    first, last = read_result_lines("TAP version 13\n# a\nok 1 x\n# b\nok 2 x\nTypeError: no gas\n    at b.js:1\n")
    assert (first.status, last.status, last.message) == ("passed", "failed", "TypeError: no gas")


def test_a_rust_doctest_keeps_its_name_when_its_line_moves():
    report = report_of(read_result_lines("running 1 test\ntest src/lib.rs - bake (line 9) ... ok\n"))
    assert outcomes(report.named("src/lib.rs - bake (line 4)")) == [("src/lib.rs - bake", "passed", "")]


def test_a_go_package_that_does_not_compile_gives_the_error():
    printed = "# hob\nhob/a.go:3:1: undefined: gas\n=== RUN   TestA\nFAIL\thob [build failed]\n"
    assert outcomes(read_result_lines(printed)) == [("hob", "failed", "hob/a.go:3:1: undefined: gas")]


def test_stray_lines_are_no_results():
    assert read_result_lines("ok 1 - a\n  ✓ b\ntest c ... ok\n--- PASS: TestD (0.00s)\ntest_e ok\n") == []


def test_endless_output_gives_no_results():
    assert read_result_lines(PRINTED["go"] + "\n" * 10**6) == []
