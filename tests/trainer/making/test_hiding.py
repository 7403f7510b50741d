import ast

import pytest

from trainer.making.hiding import files_with, without_tests

PYTHON = """\
import pytest

from calc import add

SUMS = [(1, 2, 3)]
SHARED = 7


def sum_of(pair):
    return add(*pair)


# The carry is what goes wrong.
@pytest.mark.parametrize("row", SUMS)
def test_sums(row):
    assert sum_of(row[:2]) == row[2] < SHARED


def test_zero():
    assert add(0, SHARED) == SHARED


class TestSigns:
    def test_zero(self):
        assert add(-1, 1) == 0

    def test_negative(self):
        assert add(-1, -1) == -2
"""
SCRIPT = """\
const { add } = require("..");

describe("add", () => {
  // The carry is what goes wrong.
  it("carries", () => {
    assert.equal(add(9, 1), 10);
  });

  it("keeps zero", () => assert.equal(add(0, 0), 0));

  for (const n of [1, 2]) {
    it(`doubles ${n}`, () => assert.equal(add(n, n), 2 * n));
  }
});

describe("subtract", () => {
  it("carries", () => assert.equal(add(10, -1), 9));
});
"""


def cut(*tests, text=PYTHON, path="tests/test_calc.py", **others):
    return without_tests({path: text} | others, tests).get(path)


def test_a_test_goes_with_its_comment_and_the_data_that_only_it_uses_and_leaves_no_gap():
    kept = PYTHON[PYTHON.index("def test_zero") :]
    expected = f"import pytest\n\nfrom calc import add\n\nSHARED = 7\n\n\n{kept}"
    assert cut("tests/test_calc.py::test_sums[row0]") == expected


@pytest.mark.parametrize("name", ["tests/test_calc.py::TestSigns::test_zero", "tests.test_calc.TestSigns.test_zero"])
def test_a_method_goes_and_its_namesake_stays(name):
    assert cut(name) == PYTHON.replace("    def test_zero(self):\n        assert add(-1, 1) == 0\n\n", "")


def test_a_class_goes_with_its_last_test():
    left = cut(*(f"tests/test_calc.py::TestSigns::{name}" for name in ("test_zero", "test_negative")))
    assert left == PYTHON.partition("\n\nclass")[0]
    ast.parse(left)


def test_a_helper_that_another_file_imports_stays():
    left = cut("tests/test_calc.py::test_sums", **{"tests/test_more.py": "from test_calc import sum_of\n"})
    assert "def sum_of" in left
    assert "SUMS" not in left


@pytest.mark.parametrize(
    ("text", "test"),
    [
        ("class TestA(Base):\n    def test_b(self): ...\n", "TestA::test_inherited"),
        ("def test_a(): ...\n", "test_a"),
        ("def test_a(): ...\ndef test_b():\n    test_a()\n", "test_a"),
        ("def test_a(): ...\ndef test_b(:\n", "test_a"),
    ],
    ids=["inherited", "the only test", "called by another", "unparsable"],
)
def test_a_file_that_cannot_be_cut_cleanly_is_left_for_the_checkout_to_withhold(text, test):
    assert cut(f"tests/test_calc.py::{test}", text=text) is None


@pytest.mark.parametrize("name", ["add carries", "add > carries", "test/calc.js > add > carries"])
def test_a_javascript_test_is_told_from_its_namesake_by_its_suite(name):
    gone = SCRIPT[SCRIPT.index("  // The") : SCRIPT.index('  it("keeps')]
    assert cut(name, text=SCRIPT, path="test/calc.js") == SCRIPT.replace(gone, "")


def test_a_javascript_test_with_a_computed_title_is_found():
    assert files_with(["add doubles 2"], {"test/calc.js": SCRIPT}) == ["test/calc.js"]
    left = cut("add doubles 2", text=SCRIPT, path="test/calc.js")
    assert "doubles" not in left
    assert left.count("it(") == 3


@pytest.mark.parametrize(
    "definition",
    [
        'it("carries 9", () => check(9)); // Slow.\n',
        "[9, 99].forEach((n) =>\n  it(`carries ${n}`, () => check(n)),\n);\n",
        "for (const n of [9, 99]) it(`carries ${n}`, () => check(n));\n",
        'await test("carries 9", () => check(9));\n',
    ],
)
def test_a_javascript_test_that_is_only_part_of_a_statement_goes_with_that_statement(definition):
    other = 'it("keeps zero", () => check(0));\n'
    assert cut("carries 9", text=other + definition, path="test/calc.js") == other
