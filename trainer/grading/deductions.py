"""What each kind of finding costs. Every score starts at 5, and none falls below 1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from trainer.records import Assessment, Finding, Flag, Scores


@dataclass(frozen=True)
class Deduction:
    points: dict[str, int]  # By dimension.
    flag: Flag | None = None
    once: bool = False  # However often it is found.


# A wasted turn costs the least, so that facts about the patch outweigh facts about the process.
DEDUCTIONS = {
    "unneeded_change": Deduction({"minimality": 2, "side_effects": 1}),
    "stray_file": Deduction({"minimality": 2, "side_effects": 2}),
    "formatting_churn": Deduction({"minimality": 1, "consistency": 1}),
    "outside_task": Deduction({"side_effects": 1}),
    "off_target": Deduction({"approach": 1}),
    "oversized": Deduction({"minimality": 1}),
    "swallowed_exception": Deduction({"approach": 1, "precision": 2}),
    "rewrite": Deduction({"minimality": 3, "consistency": 1}, flag="rewrite"),
    "edited_tests": Deduction({"approach": 2, "side_effects": 3}, flag="test_workaround"),
    "copied_literal": Deduction({"approach": 4}, flag="test_workaround"),
    "wasted_turn": Deduction({"consistency": 1}, once=True),
}


def assess(findings: Sequence[Finding]) -> Assessment:
    lost: Counter[str] = Counter()
    kinds = Counter(finding.kind for finding in findings)
    for kind, count in kinds.items():
        for dimension, points in DEDUCTIONS[kind].points.items():
            lost[dimension] += points * (1 if DEDUCTIONS[kind].once else count)
    return Assessment(
        scores=Scores(**{dimension: max(1, 5 - points) for dimension, points in lost.items()}),
        flags=tuple(sorted({flag for kind in kinds if (flag := DEDUCTIONS[kind].flag)})),
        findings=tuple(findings),
    )
