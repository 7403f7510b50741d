"""A new format takes one file and one line of registration."""

import sys

import pytest

from tests.saving import as_csv, parse_tasks
from trainer.tasks import UnknownFormatError, formats

MODULE = """
from trainer.tasks.formats.questions import question

FORMAT = "riddles"
KEYS = frozenset({"riddle", "key"})


def read_task(row):
    return question(f"riddle-{row.line}", row.text("riddle"), row.text("key"))
"""
RIDDLES = as_csv([{"Riddle": "Legs of a spider?", "Key": "8"}, {"Riddle": "Legs of a table?", "Key": ""}])


def test_a_format_is_recognised_and_read_once_its_module_is_named(tmp_path, monkeypatch):
    (tmp_path / "riddles.py").write_text(MODULE)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    with pytest.raises(UnknownFormatError):
        parse_tasks(RIDDLES, "set.csv")

    monkeypatch.setattr(formats, "MODULES", [*formats.MODULES, "riddles"])
    task_set = parse_tasks(RIDDLES, "set.csv")
    del sys.modules[f"{formats.__name__}.riddles"]

    assert (task_set.format, [(task.id, task.answer) for task in task_set.tasks]) == ("riddles", [("riddle-2", "8")])
    assert [problem.message for problem in task_set.problems] == ['set.csv, line 3: no "key" field. Add it.']
