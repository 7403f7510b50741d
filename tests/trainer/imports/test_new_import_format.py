"""A new format takes one file and one line of registration."""

import sys

from tests.foreign_files import read
from tests.saving import as_lines
from trainer.imports import formats

MODULE = """
from trainer.imports.records import sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "quiz"


def fits(row):
    return {"asked", "said"} <= row.fields.keys()


def read(row, source):
    messages = [{"role": "user", "content": row.text("asked")}, {"role": "assistant", "content": row.text("said")}]
    yield sample_of(transcript_of(messages), "sums", score=row.number("mark"))
"""
ROWS = [{"asked": "2+2?", "said": "4", "mark": 1}, {"asked": "2+2?"}, {"asked": "2+2?", "said": "5", "mark": 0}]


def test_a_format_is_recognised_and_read_once_its_module_is_named(tmp_path, monkeypatch):
    files = {"/quiz.jsonl": as_lines(ROWS)}
    (tmp_path / "quiz.py").write_text(MODULE)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    assert "not a known format" in read(files).problems[0]

    monkeypatch.setattr(formats, "MODULES", [*formats.MODULES, "quiz"])
    imported = read(files)
    del sys.modules[f"{formats.__name__}.quiz"]

    assert (imported.groups[0].source, imported.outcomes) == ("quiz", {"sums": ["passed", "failed"]})
    assert [problem[:36] for problem in imported.problems] == ['/quiz.jsonl, line 2: no "said" field']
