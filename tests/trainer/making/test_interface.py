import pytest

from trainer.making.candidates import UnfitCandidateError
from trainer.making.interface import MAX_ITEMS, interface_of

OLD = "class Calc:\n    def add(self, a, b):\n        return a - b\n"


def interface(code, test, **more):
    return interface_of({"calc.py": OLD}, {"calc.py": code} | more, {"test_calc.py": test})


def test_a_plain_fix_needs_none():
    code = OLD.replace("return a - b", "total = a + b\n        return total")
    assert interface(code, "def test_add():\n    total = Calc().add(1, 2)\n    assert total == 3\n") == ""


def test_a_new_method_is_given_by_its_heading_and_without_its_body():
    code = OLD + "\n    def halve(self, number: int) -> int:\n        return self._shift(number)\n"
    told = interface(code, "def test_halve():\n    assert Calc().halve(4) == 2\n")
    assert told.splitlines()[1:] == ["- In `calc.py`: `def halve(self, number: int) -> int`, in the class `Calc`"]


def test_a_new_parameter_file_and_message_are_given():
    code = OLD.replace("b):", "b, strict=False):\n        raise Overflow(f'too large for {a}')")
    test = "from errors import Overflow\nraises(Overflow, Calc().add, strict=True, match='too large')\n"
    told = interface(code, test, **{"errors.py": "class Overflow(ValueError):\n    pass\n"})
    for needed in ("def add(self, a, b, strict=False)", "`errors.py`", "class Overflow(ValueError)", "too large for"):
        assert needed in told


def test_a_javascript_function_is_given():
    solved = {"index.js": "export const halve = (number) => { return number >> 1; };\n"}
    told = interface_of({"index.js": ""}, solved, {"test.js": "it('halves', () => equal(halve(4), 2));\n"})
    assert "halve = (number) =>" in told
    assert ">>" not in told


def test_too_many_new_names_make_a_commit_unfit():
    names = [f"name_{number}" for number in range(MAX_ITEMS + 1)]
    with pytest.raises(UnfitCandidateError, match="too many"):
        interface(OLD + "".join(f"{name} = 1\n" for name in names), f"from calc import {', '.join(names)}\n")
