"""Grades patches of a task that is written out in a test."""

import asyncio

from rankwise.diffs import make_patch
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.facts import gather_facts
from rankwise.settings import GraderConfig
from tests.scripted import group_of, rollout
from trainer.cpus import Offload
from trainer.grading.evidence import SandboxEvidence
from trainer.verification.checking import Checker
from trainer.verification.prepared import PreparedTask


def patched(name, start, changes, outcome="passed"):
    """A file that is None in `changes` is deleted."""
    files = {path: text for path, text in (start | changes).items() if text is not None}
    return rollout(name, outcome, patch=make_patch(start, files))


def judge(sandbox, task, config=None, **passers):
    """Each passer is given by its changed files, and must really pass."""
    config = config or GraderConfig()

    async def grade():
        prepared = await PreparedTask.open(task, Checker(sandbox), Offload(False))
        start = prepared.task.repository
        for name, changes in passers.items():
            run = await prepared.hidden_tests({k: v for k, v in (start | changes).items() if v is not None})
            assert run.passed, (name, run.output)
        rollouts = [patched(name, start, changes) for name, changes in passers.items()]
        group = group_of(*rollouts, rollout("failure", "failed")).model_copy(update={"statement": task.statement})
        return EvidenceGrader(config).weigh(await gather_facts(group, SandboxEvidence(prepared), config))

    return asyncio.run(grade())


def judge_statically(*rollouts, statement=""):
    group = group_of(*rollouts, rollout("failure", "failed")).model_copy(update={"statement": statement})
    return EvidenceGrader(GraderConfig()).weigh(asyncio.run(gather_facts(group, None, GraderConfig())))


def kinds(verdict, name):
    return [finding.kind for finding in verdict.assessments[name].findings]


def counterexample(verdict, name):
    return next(finding.counterexample for finding in verdict.assessments[name].findings if finding.counterexample)
