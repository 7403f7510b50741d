"""Runs three judges on the groups: the evidence grader, the same without running code, and "shortest patch wins"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.evidence.groups import Kind, LabelledGroup, Variant
from rankwise.credit.agreement import Ranks, ranks_of
from rankwise.credit.tiers import tier_of
from rankwise.diffs import lines_changed
from rankwise.errors import RankwiseError
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.records import Group, Tier, Verdict
from rankwise.settings import GraderConfig
from trainer.grading.evidence import SandboxEvidence
from trainer.verification.prepared import PreparedTask

JUDGES = {"evidence": "Evidence grader", "static": "Static facts only", "shortest": "Shortest patch"}

Place = Literal["above", "tied", "below"]
Mark = Literal["right", "tied", "inverted"]  # "tied" is a miss: the label asked for an order.


@dataclass(frozen=True)
class GroupResult:
    name: str
    kind: Kind
    runnable: bool
    marks: dict[str, Mark]  # By judge.
    findings: dict[str, list[str]]  # The evidence grader's, by rollout.


@dataclass(frozen=True)
class CommitResult:
    name: str
    tier: Tier  # Of the real fix.
    places: dict[str, Place]  # By judge: the real fix against its variant.
    findings: dict[str, list[str]]


async def judge_group(labelled: LabelledGroup) -> GroupResult:
    group, prepared = labelled.group, labelled.prepared
    static = await _graded(group, None)
    verdict = await _graded(group, prepared) if prepared else static
    ranks = {"evidence": ranks_of(verdict), "static": ranks_of(static), "shortest": _sizes(group)}
    marks = {judge: mark_of(labelled.label, _place(ranks[judge], "variant", "tidy")) for judge in JUDGES}
    return GroupResult(labelled.name, labelled.label.kind, prepared is not None, marks, _findings(verdict))


async def judge_commit(group: Group) -> CommitResult:
    verdict = await _graded(group, None)
    ranks = {"evidence": ranks_of(verdict), "shortest": _sizes(group)}
    places = {judge: _place(rank, "real", "variant") for judge, rank in ranks.items()}
    return CommitResult(group.task, tier_of(verdict.assessments["real"]), places, _findings(verdict))


def mark_of(label: Variant, place: Place) -> Mark:
    """`place` is the variant's against the tidy fix."""
    if label.expected == "not_below":
        return "inverted" if place == "below" else "right"
    marks: dict[Place, Mark] = {"below": "right", "tied": "tied", "above": "inverted"}
    return marks[place]


def count_marks(results: Sequence[GroupResult], judge: str, mark: Mark) -> int:
    return sum(one.marks[judge] == mark for one in results)


async def _graded(group: Group, prepared: PreparedTask | None) -> Verdict:
    verdict = await EvidenceGrader(GraderConfig()).grade(group, SandboxEvidence(prepared) if prepared else None)
    if verdict.error:
        raise RankwiseError(f"{group.task}: {verdict.error}")
    return verdict


def _sizes(group: Group) -> Ranks:
    return {rollout.id: lines_changed(rollout.patch) for rollout in group.passers}


def _place(ranks: Ranks, rollout: str, other: str) -> Place:
    if ranks[rollout] == ranks[other]:
        return "tied"
    return "above" if ranks[rollout] < ranks[other] else "below"


def _findings(verdict: Verdict) -> dict[str, list[str]]:
    return {
        rollout: [f"{finding.kind}, {finding.place}: {finding.message}" for finding in assessment.findings]
        for rollout, assessment in verdict.assessments.items()
    }
