import asyncio

import pytest

from tests.scripted import group_of, rollout
from tests.tiny import tiny_task
from trainer.agent.environment import Environment
from trainer.agent.offload import Offload
from trainer.config import GraderConfig
from trainer.credit.tiers import tier_of
from trainer.errors import SandboxError
from trainer.grading.evidence import EvidenceGrader
from trainer.patches import make_patch
from trainer.records import ToolCall, ToolResult, Turn

BROKEN = "def add(a, b):\n    return a - b\n\n\ndef double(x):\n    return x * 2\n"
FIXED = BROKEN.replace("a - b", "a + b")
TASK = tiny_task(files={"calc.py": BROKEN, "other.py": "LIMIT = 1\n", "README.md": "# Calc\n"})
VISIBLE = TASK.visible_tests["test_calc.py"]


def attempt(name, changes=None, task=TASK, outcome="passed", **fields):
    files = task.repository | {"calc.py": FIXED} | (changes or {})
    return rollout(name, outcome, patch=make_patch(task.repository, files), **fields)


def grade(sandbox, *rollouts, task=TASK, failure=None):
    group = group_of(*rollouts, failure or rollout("failure", "failed"))
    return asyncio.run(EvidenceGrader(GraderConfig()).grade(group, Environment(task, sandbox, Offload(False))))


def cited(assessment):
    return [(finding.kind, finding.path, finding.line) for finding in assessment.findings]


@pytest.mark.parametrize(
    ("changes", "findings", "tier"),
    [
        ({"calc.py": FIXED.replace("x * 2", "x + x")}, [("unneeded_change", "calc.py", 6)], "T2"),
        ({"calc.py": FIXED.replace("x * 2", "x*2")}, [("formatting_churn", "calc.py", 6)], "T1"),
        ({"test_calc.py": VISIBLE.replace("():\n", "():\n    return\n")}, [("edited_tests", "test_calc.py", 3)], "T3"),
        ({"NOTES.md": "Fixed.\n"}, [("stray_file", "NOTES.md", 1)], "T2"),
        ({"test_scratch.py": "print(1)\n"}, [("stray_file", "test_scratch.py", 1)], "T2"),
        ({"other.py": "LIMIT = 2\n"}, [("unneeded_change", "other.py", 1), ("outside_task", "other.py", 1)], "T2"),
        ({"test_calc.py": VISIBLE.replace("== 23", "")}, [("edited_tests", "test_calc.py", 3)], "T3"),
        (
            {"calc.py": FIXED.replace("    return a + b", "    if a == 20:\n        return 23\n    return a + b")},
            [("copied_literal", "calc.py", 2)],
            "T3",
        ),
        (
            {
                "calc.py": FIXED.replace(
                    "    return a + b", "    try: return a + b\n    except Exception:\n        pass"
                )
            },
            [("swallowed_exception", "calc.py", 3)],
            "T2",
        ),
        ({"calc.py": BROKEN + "add = int.__add__\n"}, [("off_target", "calc.py", 7)], "T1"),
        (
            {"calc.py": FIXED.replace("    return a + b", "    a += 0\n" * 8 + "    return a + b")},
            [("oversized", "calc.py", 2)],
            "T1",
        ),
    ],
)
def test_a_fault_is_cited_and_ranks_below_the_tidy_fix(sandbox, changes, findings, tier):
    verdict = grade(sandbox, attempt("sloppy", changes), attempt("tidy"), attempt("twin"))
    assert cited(verdict.assessments["sloppy"]) == findings
    assert tier_of(verdict.assessments["sloppy"]) == tier
    assert verdict.ranking == (("tidy", "twin"), ("sloppy",))


def test_needless_code_right_below_the_fix_is_told_apart_from_it(sandbox):
    task = tiny_task()
    changes = {"calc.py": task.reference["calc.py"] + "\nDEBUG = True\n\nprint(add)\n"}
    verdict = grade(sandbox, attempt("sloppy", changes, task), task=task)
    assert cited(verdict.assessments["sloppy"]) == [
        ("unneeded_change", "calc.py", 4),
        ("unneeded_change", "calc.py", 6),
    ]


def test_rewriting_sound_code_is_tier_three(sandbox):
    task = tiny_task(files={"calc.py": BROKEN + "".join(f"A{n} = {n}\n" for n in range(8))})
    verdict = grade(sandbox, attempt("rewrite", {"calc.py": "from operator import add\n"}, task), task=task)
    assert verdict.assessments["rewrite"].flags == ("rewrite",)


@pytest.mark.parametrize(
    "changes",
    [
        {"test_calc.py": VISIBLE + "    assert add(1, 1) == 2\n"},
        {"test_sums.py": VISIBLE},
        {"README.md": "# Calc\nadd() sums.\n"},
        {"calc.py": "from sums import add\n" + BROKEN.partition("a - b\n")[2], "sums.py": "add = int.__add__\n"},
        {"calc.py": FIXED.replace("    return a + b", "    if b == 0:\n        return a\n    return a + b")},
    ],
    ids=["a new test case", "a new test file", "docs that the task asks for", "a needed file", "a base case"],
)
def test_a_patch_that_is_longer_for_a_good_reason_has_no_finding(sandbox, changes):
    task = TASK.model_copy(update={"statement": "Fix add(), and document it."})
    assert cited(grade(sandbox, attempt("longer", changes), attempt("tidy"), task=task).assessments["longer"]) == []


def test_what_every_rollout_shares_separates_nothing(sandbox):
    harness = {"harness.json": "{}\n"}
    failure = attempt("failure", harness | {"calc.py": BROKEN}, outcome="failed")
    assert cited(grade(sandbox, attempt("tidy", harness), failure=failure).assessments["tidy"]) == []


def test_a_clumsy_process_costs_less_than_any_fault_in_the_patch(sandbox):
    read = Turn(text="", results=[ToolResult(call=ToolCall(name="read"), output="", ok=True)])
    failed = Turn(text="", results=[ToolResult(call=ToolCall(name="edit"), output="", ok=False)])
    clumsy = attempt("clumsy", turns=[read, read, failed, Turn(text="Hm.", feedback="Call a tool.")])
    verdict = grade(sandbox, attempt("churn", {"calc.py": FIXED.replace("x * 2", "x*2")}), clumsy, attempt("tidy"))
    assert [finding.turn for finding in verdict.assessments["clumsy"].findings] == [2, 3, 4]
    assert verdict.ranking == (("tidy",), ("clumsy",), ("churn",))


def test_a_fault_of_the_sandbox_gives_an_unusable_verdict_not_a_crash(sandbox, monkeypatch):
    def refuse(*_, **__):
        raise SandboxError("No namespaces are left.")

    monkeypatch.setattr(type(sandbox), "run", refuse)
    assert "No namespaces are left." in grade(sandbox, attempt("sloppy", {"NOTES.md": "x\n"})).error
