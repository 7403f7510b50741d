import tempfile

import pytest

from rankwise.errors import WorkspaceError
from trainer.environments.workspace import MAX_NEW_BYTES, MAX_NEW_FILES, Workspace

FILES = {"calc.py": "x = 1\r\ny = 2\r", "pkg/notes.txt": "é\n"}


@pytest.fixture
def workspace(sandbox):
    with Workspace(FILES, sandbox) as workspace:
        yield workspace


def test_an_untouched_repository_comes_back_exactly(workspace):
    assert workspace.files() == FILES
    assert workspace.read("./pkg/../calc.py") == workspace.read("/repo/calc.py") == FILES["calc.py"]


def test_commands_and_file_tools_share_one_folder(workspace):
    workspace.write("new/a.txt", "one\r\n")
    assert workspace.run("cat new/a.txt; echo two > b.txt; rm calc.py", 30).output == "one\r\n"
    assert workspace.files() == {"b.txt": "two\n", "new/a.txt": "one\r\n", "pkg/notes.txt": "é\n"}


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("../escape", "outside the repository"),
        ("pkg/../../escape", "outside the repository"),
        ("/repo/../escape", "outside the repository"),
        ("/escape", "outside the repository"),
        ("pkg", "is a folder"),
        (".", "is a folder"),
        ("calc.py/x", "a part of the path is a file"),
        ("a\0b", "not a file name"),
        ("a\nb", "not a file name"),
        ("\ud800", "not a file name"),
        ("x" * 5000, "not a file name"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_path_gets_a_short_reason(workspace, path, reason):
    for action in (lambda: workspace.read(path), lambda: workspace.write(path, "text")):
        with pytest.raises(WorkspaceError, match=reason) as caught:
            action()
        assert len(str(caught.value)) < 120


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("true", "odd: no such file"),
        ("mkfifo odd", "odd: not a regular file"),
        ("ln -s odd odd", "odd: is a link"),
        (r"printf '\377' > odd", "odd: not a text file"),
        ("truncate -s 50M odd", "odd: too large"),
    ],
)
def test_what_is_not_a_text_file_is_neither_read_nor_kept(workspace, command, reason):
    workspace.run(command, 30)
    with pytest.raises(WorkspaceError, match=reason):
        workspace.read("odd")
    assert workspace.files() == FILES


def test_links_do_not_lead_to_the_host(workspace, tmp_path):
    outside = tmp_path / "notes.txt"
    outside.write_text("secret")
    outside.chmod(0o400)
    workspace.run(f"rm -r pkg calc.py; ln -s {outside} calc.py; ln -s {tmp_path} pkg; ln -s {tmp_path}/new new", 30)
    for path in ("calc.py", "pkg/notes.txt", "new"):
        with pytest.raises(WorkspaceError, match="link"):
            workspace.read(path)
        with pytest.raises(WorkspaceError, match="link"):
            workspace.write(path, "overwritten")
    assert workspace.files() == {}
    assert list(tmp_path.iterdir()) == [outside]
    assert (outside.read_text(), outside.stat().st_mode & 0o777) == ("secret", 0o400)


def test_taking_away_permissions_breaks_nothing(workspace):
    workspace.run("chmod 0 pkg/notes.txt pkg calc.py .", 30)
    assert workspace.files() == FILES
    assert workspace.run("cat pkg/notes.txt", 30).output == "é\n"


def test_caches_and_unprintable_names_stay_out_of_a_snapshot(workspace):
    workspace.run(r"""mkdir __pycache__; touch __pycache__/a "$(printf 'a\nb')" "$(printf '\377')" """, 30)
    assert workspace.files() == FILES


def test_litter_is_bounded_and_never_displaces_the_tasks_files(workspace):
    workspace.run(f"touch $(seq {MAX_NEW_FILES * 2}); for f in 0a 0b 0c; do yes | head -c 500000 > $f; done", 30)
    files = workspace.files()
    assert files.items() >= FILES.items()
    assert len(files) <= len(FILES) + MAX_NEW_FILES
    assert 0 < sum(len(text) for path, text in files.items() if path not in FILES) <= MAX_NEW_BYTES


@pytest.mark.parametrize("command", ["echo \0", "echo " + "x" * 200_000], ids=["nul", "long"])
def test_a_command_that_cannot_be_passed_on_just_fails(workspace, command):
    assert workspace.run(command, 30).exit_code == 2


def test_the_folder_is_removed_whatever_it_holds(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    nest = "import os\nfor _ in range(1200): os.mkdir('deep'); os.chdir('deep')\nos.chmod('.', 0)"
    with Workspace(FILES, sandbox) as workspace:
        assert workspace.execute(["python", "-c", nest], 30).exit_code == 0
        assert workspace.files() == FILES
    with pytest.raises(WorkspaceError), Workspace({"../escape": ""}, sandbox):
        pass
    assert not list(tmp_path.iterdir())
