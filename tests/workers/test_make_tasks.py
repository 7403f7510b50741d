import json

import pytest

from rankwise.errors import InputError
from rankwise.records import Task
from tests.trainer.making.projects import write
from tests.workers.harness import rankwise
from trainer.records.making import MadeTasks
from trainer.tasks import dump_tasks, read_tasks
from workers.management.commands.make_tasks import Output, named, writable


@pytest.mark.slow
def test_a_plain_folder_becomes_a_file_of_tasks(home, tmp_path):
    files = {
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1.0"\n',
        "calc.py": "def area(width, height):\n    return width * height\n",
        "test_calc.py": "from calc import area\n\n\ndef test_area():\n    assert area(3, 5) == 15\n",
    }
    write(tmp_path / "calc 1.0", files)
    result = rankwise(home, "make_tasks", tmp_path / "calc 1.0", "--out", tmp_path / "t.jsonl", "--count=1", "--json")

    report = json.loads(result.stdout)
    assert (result.returncode, report["tasks"], report["error"]) == (0, 1, None)
    assert all(one.keys() == {"candidate", "reason"} for one in report["rejected"])
    assert [task.repo.fail_to_pass for task in read_tasks(str(tmp_path / "t.jsonl")).tasks] == [
        ("test_calc.py::test_area",)
    ]


@pytest.mark.parametrize(
    ("given", "address", "credentials"),
    [
        ("https://me:p%2Fw@rd@example.org/team/calc.git", "https://example.org/team/calc.git", "me:p/w@rd"),
        ("https://token@example.org/team/calc", "https://example.org/team/calc", "token"),
        ("git@example.org:team/calc.git", "git@example.org:team/calc.git", ""),
        ("team/calc", "team/calc", ""),
    ],
)
def test_credentials_are_taken_out_of_an_address(given, address, credentials):
    assert named(given) == (address, credentials)


def test_a_relative_folder_becomes_absolute_even_if_it_is_misspelt(tmp_path, monkeypatch):
    (tmp_path / "libs" / "calc").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for name in ("libs/calc", "libs/clac", "."):
        assert named(name) == (str(tmp_path / name), "")


def test_a_file_that_is_there_or_cannot_be_written_is_refused(tmp_path):
    (old := tmp_path / "old.jsonl").write_text("kept")
    for out, message in ((old, "--overwrite"), (tmp_path, "must name a file"), (old / "new", "cannot be written")):
        with pytest.raises(InputError, match=message):
            writable(out, may_replace=False)
    assert writable(old, may_replace=True).read_text() == "kept"
    assert list(tmp_path.iterdir()) == [old]


def test_a_task_that_is_withdrawn_leaves_the_file(tmp_path):
    output = Output(out := tmp_path / "tasks.jsonl", count=3)
    first, second, third = (Task(id=name, statement="Mend it.", answer="1") for name in "abc")
    output.take(MadeTasks(tasks=(first, second)))
    output.take(MadeTasks(tasks=(second, third)))
    output.save()
    assert out.read_text() == dump_tasks((second, third))


def test_the_folders_of_the_file_are_made_only_with_its_first_task(tmp_path):
    output = Output(writable(out := tmp_path / "no" / "such" / "a.jsonl", may_replace=False), count=1)
    output.save()
    assert list(tmp_path.iterdir()) == []
    output.take(MadeTasks(tasks=(Task(id="a", statement="Mend it.", answer="1"),)))
    assert out.is_file()
