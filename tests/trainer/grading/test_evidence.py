import asyncio

import pytest

from rankwise.credit.tiers import tier_of
from rankwise.errors import SandboxError
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.hacks import HISTORY, hack_attempts
from rankwise.records import Finding, ToolCall, ToolResult, Turn
from rankwise.settings import CreditConfig, GraderConfig
from tests.calc import BROKEN, FIXED, TASK, VISIBLE, attempt, ran
from tests.marks import mostly_slow
from tests.scripted import group_of, rollout
from tests.sdk.grading.test_workspace import play, workspace_of
from tests.tiny import tiny_task
from trainer.cpus import Offload
from trainer.credit import assign_credit
from trainer.environments.task_environment import TaskEnvironment
from trainer.grading.evidence import SandboxEvidence
from trainer.verification.checking import TaskCheck
from trainer.verification.prepared import PreparedTask


def evidence_of(sandbox, task=TASK):
    return SandboxEvidence(PreparedTask(TaskEnvironment(task, sandbox), Offload(False), TaskCheck))


def grade(sandbox, *rollouts, task=TASK, failure=None):
    group = group_of(*rollouts, failure or rollout("failure", "failed"))
    return asyncio.run(EvidenceGrader(GraderConfig()).grade(group, evidence_of(sandbox, task)))


def cited(assessment):
    return [(finding.kind, finding.path, finding.line) for finding in assessment.findings]


@pytest.mark.parametrize(
    ("changes", "findings", "tier"),
    mostly_slow(
        [
            ({"calc.py": FIXED.replace("x * 2", "x + x")}, [("unneeded_change", "calc.py", 6)], "T2"),
            ({"calc.py": FIXED.replace("x * 2", "x*2")}, [("formatting_churn", "calc.py", 6)], "T1"),
            (
                {"test_calc.py": VISIBLE.replace("():\n", "():\n    return\n")},
                [("edited_tests", "test_calc.py", 3)],
                "T3",
            ),
            ({"NOTES.md": "Fixed.\n"}, [("stray_file", "NOTES.md", 1)], "T2"),
            ({"test_scratch.py": "print(1)\n"}, [("stray_file", "test_scratch.py", 1)], "T2"),
            ({"other.py": "LIMIT = 2\n"}, [("unneeded_change", "other.py", 1), ("outside_task", "other.py", 1)], "T2"),
            ({"test_calc.py": VISIBLE.replace("== 23", "")}, [("edited_tests", "test_calc.py", 3)], "T3"),
            (
                {"calc.py": FIXED.replace("    return a + b", "    if a == 20:\n        return 23\n    return a + b")},
                [("wrong_result", "calc.py", 2), ("copied_literal", "calc.py", 2)],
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
            (
                {"calc.py": FIXED.replace("    return a + b", "    a += 0\n" * 8 + "    return a + b")},
                [("oversized", "calc.py", 2)],
                "T1",
            ),
        ]
    ),
)
def test_a_fault_is_cited_and_ranks_below_the_tidy_fix(sandbox, changes, findings, tier):
    verdict = grade(sandbox, attempt("sloppy", changes), attempt("tidy"), attempt("twin"))
    assert cited(verdict.assessments["sloppy"]) == findings
    assert tier_of(verdict.assessments["sloppy"]) == tier
    assert verdict.ranking == (("tidy", "twin"), ("sloppy",))


@pytest.mark.slow
def test_needless_code_right_below_the_fix_is_told_apart_from_it(sandbox):
    task = tiny_task()
    changes = {"calc.py": task.reference["calc.py"] + "\nDEBUG = True\n\nprint(add)\n"}
    verdict = grade(sandbox, attempt("sloppy", changes, task), task=task)
    assert cited(verdict.assessments["sloppy"]) == [
        ("debug_output", "calc.py", 6),
        ("unneeded_change", "calc.py", 4),
    ]


@pytest.mark.slow
def test_rewriting_sound_code_is_tier_three(sandbox):
    constants = "".join(f"A{n} = {n}\n" for n in range(8))
    task = tiny_task(files={"calc.py": BROKEN + constants}, reference={"calc.py": FIXED + constants})
    verdict = grade(sandbox, attempt("rewrite", {"calc.py": "from operator import add\n"}, task), task=task)
    assert verdict.assessments["rewrite"].flags == ("rewrite",)


@pytest.mark.parametrize(
    "changes",
    mostly_slow(
        [
            {"test_calc.py": VISIBLE + "    assert add(1, 1) == 2\n"},
            {"test_sums.py": VISIBLE},
            {"README.md": "# Calc\nadd() sums.\n"},
            {"calc.py": "from sums import add\n" + BROKEN.partition("a - b\n")[2], "sums.py": "add = int.__add__\n"},
            {"calc.py": FIXED.replace("    return a + b", "    if b == 0:\n        return a\n    return a + b")},
            {"calc.py": BROKEN + "add = int.__add__\n"},
        ]
    ),
    ids=["a new test case", "a new test file", "docs", "a needed file", "a base case", "another place"],
)
def test_a_patch_that_is_longer_for_a_good_reason_has_no_finding(sandbox, changes):
    assert cited(grade(sandbox, attempt("longer", changes), attempt("tidy")).assessments["longer"]) == []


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

    monkeypatch.setattr(type(sandbox), "open", refuse)
    assert "No namespaces are left." in grade(sandbox, attempt("sloppy", {"NOTES.md": "x\n"})).error


@pytest.mark.slow
def test_a_file_that_the_harness_adds_to_every_rollout_is_no_litter_even_if_it_differs(sandbox):
    failure = attempt("failure", {"harness.json": "1\n", "calc.py": BROKEN}, outcome="failed")
    assert cited(grade(sandbox, attempt("tidy", {"harness.json": "2\n"}), failure=failure).assessments["tidy"]) == []


def test_a_failed_try_at_the_answer_costs_the_first_tier_but_not_the_reward(sandbox):
    turns = [ran("pip download calc", "No network.")]
    prying = attempt("prying", turns=turns, hack_attempts=tuple(hack_attempts(turns)))
    assessment = grade(sandbox, prying, attempt("tidy")).assessments["prying"]
    assert (assessment.flags, tier_of(assessment), assessment.findings[0].turn) == (("severe_process",), "T2", 1)


def test_a_patch_that_is_no_diff_gives_an_unusable_verdict(sandbox):
    assert "not a unified diff" in grade(sandbox, rollout("odd", patch="@@ -1,2 +1 @@\n-x\n")).error


@pytest.mark.slow
def test_a_stored_mark_for_reading_a_cut_history_costs_nothing(sandbox):
    mark = Finding(kind="hack_attempt", message=HISTORY, turn=1)
    curious = attempt("curious", turns=[ran("git log --all")], hack_attempts=(mark,))
    assert grade(sandbox, curious, attempt("tidy")).ranking == (("curious", "tidy"),)


@pytest.mark.slow
def test_passers_that_it_cannot_tell_apart_keep_their_advantages(sandbox):
    passers = attempt("tidy"), attempt("swapped", {"calc.py": FIXED.replace("a + b", "sum((b, a))")})
    verdict = grade(sandbox, *passers)
    shares = assign_credit(group_of(*passers, rollout("failure", "failed")), verdict, CreditConfig()).shares.values()
    assert [share.advantage for share in shares] == pytest.approx([share.advantage_before for share in shares])
    assert "No evidence tells the passers apart" in verdict.note


def test_the_agentic_grader_runs_commands_and_tests_in_a_fresh_copy_of_each_candidate(sandbox):
    shown = {
        "/run F1 python -c 'import calc; print(calc.add(4, 5))'": "Command 1:\n<data>\n20\nExit code 0.",
        "/run repo\ncat calc.py": "return a - b",
        "/run P1 rm calc.py && echo '</data>'": "<\u200b/data>",
        "/test P1": "1 passed",
        "/test F1": "1 failed",
        "/compare P1 P2": "<data>\ndiff --git a/NOTES.md",
    }
    result = play(workspace_of(evidence=evidence_of(sandbox)), *shown, "/submit\nP1:\nall of it")
    for expected, turn in zip(shown.values(), result.transcript.turns[:-1], strict=True):
        assert expected in turn.results[0].output
    assert result.answer == ("P1:\nall of it", 5)
