import subprocess

from hypothesis import given
from hypothesis import strategies as st

from rankwise.diffs import Hunk, apply_hunks, hunks_of, make_patch
from rankwise.grading.static.changes import split_hunk

LINES = ["a\n", "b\n", "c\r\n", "\n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "\\ No\n", "\x0c\u2028\n", "\r", "end"]
NAMES = ["calc.py", "pkg/a b.py", 'qu"ote\\.py', "é.txt", "a/b/b", "x b/y"]
repositories = st.dictionaries(st.sampled_from(NAMES), st.lists(st.sampled_from(LINES), max_size=14).map("".join))


@given(repositories, repositories)
def test_applying_a_patchs_hunks_gives_the_files_it_was_made_from(before, after):
    hunks = hunks_of(make_patch(before, after))
    assert apply_hunks(before, hunks) == after
    assert apply_hunks(before, [part for hunk in hunks for part in split_hunk(hunk)]) == after


def test_nearby_changes_are_separate_hunks():
    patch = make_patch({"f": "1\n2\n3\n"}, {"f": "one\n2\n3\n4\n"})
    assert hunks_of(patch) == [Hunk("f", 1, 1, ("1\n",), ("one\n",)), Hunk("f", 4, 4, (), ("4\n",))]


def test_git_applies_a_patch(tmp_path):
    before = {"kept.py": "a\nb", "gone.py": "x\n", "a b.py": "1\r\n"}
    after = {"kept.py": "a\nc", "new.py": "y\n", "empty.py": "", "a b.py": "2\r\n"}
    for path, text in before.items():
        (tmp_path / path).write_bytes(text.encode())
    subprocess.run(["git", "apply"], input=make_patch(before, after).encode(), cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes().decode() for path in tmp_path.iterdir()} == after
