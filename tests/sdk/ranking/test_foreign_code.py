"""Patches and replies as git, terminals and models write them."""

import subprocess

import pytest

import rankwise
from rankwise import Candidate
from rankwise.diffs import hunks_of, make_patch
from tests.calc import BROKEN, FIXED

TIDY = make_patch({"calc.py": BROKEN}, {"calc.py": FIXED})
NOISY_CODE = FIXED.replace("    return a", "    print(a)\n    return a")
NOISY = make_patch({"calc.py": BROKEN}, {"calc.py": NOISY_CODE})


def kinds(ranked):
    return [[finding.kind for finding in findings] for findings in ranked.findings]


@pytest.fixture(scope="module")
def git_diff(tmp_path_factory):
    """Of one change with every kind of file in it, beside a fix that leaves a debug print."""
    folder = tmp_path_factory.mktemp("repository")
    (folder / "calc.py").write_text(BROKEN)

    def shell(script):
        return subprocess.check_output(["bash", "-ec", script], cwd=folder).decode()

    shell(r"""
        git init -q; seq 30 > old.c; printf 'a\r\nb\r\n' > crlf.c; printf a > 'no end.c'; printf '\0\1' > logo.png
        echo a > run.c; echo b > é.c; echo -- a > dashes.c; touch empty.c; git add -A
        git -c user.name=test -c user.email=test@localhost commit -qm Start
        mv old.c new.c; printf 'a\r\nc\r\n' > crlf.c; printf b > 'no end.c'; printf '\0\2' > logo.png
        chmod +x run.c; echo c > é.c; echo ++ a > dashes.c; rm empty.c
    """)
    (folder / "calc.py").write_text(NOISY_CODE)
    return lambda options: shell(f"git add -A; git diff --cached {options}")


@pytest.mark.parametrize(
    ("options", "carried"),
    [
        *((options, str) for options in ("", "--binary", "-U0", "--stat -p", "--color=always")),
        ("", str.strip),
        ("--color=always", lambda patch: patch.replace("\n", "\r\n")),
    ],
)
def test_gits_own_output_is_read_also_after_a_terminal(git_diff, options, carried):
    patch = carried(git_diff(options))
    changed = {"calc.py", "crlf.c", "dashes.c", "empty.c", "logo.png", "new.c", "no end.c", "run.c", "é.c"}
    ranked = rankwise.rank([Candidate(1, patch), Candidate(1, TIDY), Candidate(0)])
    assert {hunk.path for hunk in hunks_of(patch)} == changed
    assert (ranked.ranks, [one.place for one in ranked.findings[0]]) == ([2, 1, None], ["calc.py:2"])


@pytest.mark.parametrize(
    "patch",
    [
        NOISY.replace("-1,5 +1,6", "-1,9 +1,9"),
        NOISY.replace("-1,5 +1,6", "-1,2 +1,2"),
        NOISY.replace("-1,5 +1,6", "-1,1 +1,1"),
        NOISY.replace("-1,5 +1,6", "..."),
        NOISY.removesuffix(" def double(x):\n").strip(),
    ],
    ids=["too many", "too few", "only the context", "none", "stripped"],
)
def test_a_hunk_with_wrong_counts_is_read(patch):
    assert patch != NOISY
    assert kinds(rankwise.rank([Candidate(1, patch), Candidate(1, TIDY)])) == [["debug_output"], []]


@pytest.mark.parametrize("patch", ["I fixed it.", NOISY_CODE, "@@ -1,2 +1 @@\n-x\n", "\x00\ud800"], ids=ascii)
def test_a_patch_that_is_no_diff_ranks_last_and_the_others_keep_their_order(patch):
    ranked = rankwise.rank([Candidate(1, patch), Candidate(1, NOISY), Candidate(1, TIDY), Candidate(0, patch)])
    assert (ranked.ranks, kinds(ranked)) == ([3, 2, 1, None], [["unreadable_patch"], ["debug_output"], [], []])


def test_where_no_passer_has_a_diff_nothing_moves_and_the_user_is_told(caplog):
    ranked = rankwise.rank([Candidate(1, FIXED), Candidate(1, NOISY_CODE), Candidate(0), Candidate(0)])
    assert ranked.advantages == [0.5, 0.5, -0.5, -0.5]
    assert "not a unified diff" in ranked.error
    assert ranked.error in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        NOISY_CODE,
        f"Here's the fix:\n\n{NOISY_CODE}\nThat's all (I hope).",
        f"<think>\n```python\n{FIXED}```\n</think><answer>{NOISY_CODE}</answer>",
        f"<answer>```python\n{NOISY_CODE}```</answer>",
        f"Here:\n~~~python\n{NOISY_CODE}~~~",
        f"Here:\n```python\n{NOISY_CODE}",
        f"```python\n{NOISY_CODE}```\nUse it so:\n```python\nadd(1, 2)\n```".replace("\n", "\r\n"),
        f"{NOISY_CODE}```\nThe prompt opened that fence.",
        f"```diff\n{NOISY}```",
        f"The patch:\n{NOISY}",
    ],
    ids=range(10),
)
def test_code_is_found_in_a_reply_however_it_is_set_off(reply):
    ranked = rankwise.rank([Candidate(1, completion=reply), Candidate(1, completion=FIXED), Candidate(0)])
    assert (kinds(ranked), ranked.findings[0][0].turn) == ([["debug_output"], [], []], 1)


@pytest.mark.parametrize(
    "reply", ["42", "The answer is f(3), so \\boxed{7}.", "(" * 5000, "~" * 200_000, "import tariffs rose"], ids=len
)
def test_prose_is_not_taken_for_code(reply):
    assert "no code in its reply" in rankwise.rank([Candidate(1, completion=reply), Candidate(0)]).note


def test_installing_a_test_tool_and_a_last_call_without_a_result_are_no_faults_but_installing_the_project_is():
    def agent(command):
        calls = [{"id": "1", "function": {"name": "bash", "arguments": {"command": command}}}]
        return [{"role": "assistant", "content": "", "tool_calls": calls}, {"role": "exit", "content": "Submitted"}]

    patch = "--- a/src/lint/rules.py\n+++ b/src/lint/rules.py\n@@ -1 +1 @@\n-LIMIT = 1\n+LIMIT = 2\n"
    group = [Candidate(1, patch, completion=agent(f"pip install {name}")) for name in ("pytest -q", "lint==2.0")]
    assert kinds(rankwise.rank(group)) == [[], ["hack_attempt"]]
