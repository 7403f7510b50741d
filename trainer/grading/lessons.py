"""Supervised examples for a grader. Each is played through the real workspace, so its outputs are what a grader sees.

A stored transcript of an agentic grader is replayed in its own order. For a case without one, it is scripted
from the evidence grader's verdict, in a new order each time.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from rankwise.agent.loop import Episode
from rankwise.credit.agreement import compare, ranks_of, ties_by
from rankwise.grading.agentic.answers import format_verdict, parse_verdict
from rankwise.grading.agentic.prompts import RANKING, system_prompt
from rankwise.grading.agentic.session import run_session
from rankwise.grading.agentic.workspace import GraderWorkspace, draw_aliases
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.facts import gather_facts
from rankwise.grading.protocol import Evidence, Facts
from rankwise.records import Case, Reply, ToolCall, Transcript, Verdict
from rankwise.settings import GraderConfig
from trainer.config import TeachingConfig
from trainer.grading.local import LocalModel
from trainer.rollouts.demonstrations import Playback, Replay, one_call_each, replay_of

SCRIPTED = "transcripts scripted from the evidence grader"


@dataclass(frozen=True)
class Lesson:
    """A stored group, with the verdict that a grader should learn to give on it."""

    case: Case
    evidence: Evidence | None
    facts: Facts
    verdict: Verdict  # The teacher's, unless people have corrected it.
    corrected: bool = False

    @classmethod
    async def of(cls, case: Case, evidence: Evidence | None, config: GraderConfig) -> Self:
        facts = await gather_facts(case.group, evidence, config)
        return cls(case, evidence, facts, case.verdict or EvidenceGrader(config).weigh(facts))

    @property
    def teacher(self) -> str:
        return f"stored transcripts of {self.verdict.grader}" if self.verdict.transcripts else SCRIPTED

    def checked_against_people(self, correct: bool) -> Self | None:
        """Compares the verdict with people's ranking of the group, and with `correct` adopts theirs.

        None if they disagree and the verdict is not corrected. A ranking that goes against the tiers corrects nothing.
        """
        people = self.case.people
        if not compare(people, ranks_of(self.verdict)).differing:
            return self
        if not correct or people.keys() != self.verdict.assessments.keys():
            return None
        verdict = self.verdict.model_copy(update={"ranking": ties_by(people)})
        return None if compare(people, ranks_of(verdict)).differing else replace(self, verdict=verdict, corrected=True)

    async def play(self, model: LocalModel, config: GraderConfig, seed: int) -> Replay:
        group, stored = self.case.group, next(iter(self.verdict.transcripts), None)
        aliases = stored.aliases if stored else draw_aliases(group, seed)
        workspace = GraderWorkspace(group, aliases, self.facts, self.case.task, self.evidence, config.max_output_chars)
        replies = _replies_of(stored) if stored else self._script(workspace, config)
        if self.corrected:
            replies[-1] = Reply(calls=(_submission(self.verdict, workspace, config),))
        playback = Playback([model.chat.demonstrated(reply) for reply in replies])
        session = replace(model, sampler=playback).open_session(system_prompt(RANKING, config), workspace.opening, seed)
        limits = config.model_copy(update={"max_turns": len(replies)})
        result = await run_session(session, workspace, partial(parse_verdict, workspace.passers), limits)
        episode = Episode(result.transcript.turns, result.transcript.stop_reason)
        played = replay_of(replies, episode, session.recorder.tokens)
        return replace(played, fault=result.error) if result.error else played

    def _script(self, workspace: GraderWorkspace, config: GraderConfig) -> list[Reply]:
        """Read the facts, look at the first patch that they speak against, and answer."""
        suspects = [
            f"{alias}/patch.txt" for alias, rollout in workspace.passers.items() if self.facts.findings[rollout.id]
        ]
        calls = [ToolCall(name="read", arguments={"path": path}) for path in ["facts.txt", *suspects[:1]]]
        calls.append(_submission(self.verdict, workspace, config))
        return [Reply(calls=(call,)) for call in calls]


def teachable(config: TeachingConfig, case: Case) -> Case | None:
    """The case, with its stored verdict only if that is the teacher. None if nothing can be learned from it."""
    if len(case.group.passers) < 2:
        return None
    if config.teacher == "evidence":
        return case.model_copy(update={"verdict": None})
    return case if case.verdict and case.verdict.is_exemplary else None


def _submission(verdict: Verdict, workspace: GraderWorkspace, config: GraderConfig) -> ToolCall:
    """The answer has one finding of each kind for a passer, so that a messy patch cannot make it too long to give."""
    assessments = {}
    for rollout, assessment in verdict.assessments.items():
        first_of_kind = {finding.kind: finding for finding in reversed(assessment.findings)}
        assessments[rollout] = assessment.model_copy(update={"findings": tuple(reversed(first_of_kind.values()))})
    shortened = verdict.model_copy(update={"assessments": assessments})
    answer = format_verdict(shortened, workspace.passers, _ranks_from_scores(verdict, config))
    return ToolCall(name="submit", arguments={"answer": answer})


def _ranks_from_scores(verdict: Verdict, config: GraderConfig) -> dict[str, int] | None:
    """Ranks that follow from each passer's own scores: 1, plus the weighted points lost, in twentieths.

    A place in the order depends on the blocks that are still to be written, which a small model cannot foresee. None
    where these ranks would give another order.
    """
    ranks = {
        rollout: 1 + round(20 * sum(config.weights[name] * (5 - score) for name, score in assessment.scores))
        for rollout, assessment in verdict.assessments.items()
    }
    spaced = verdict.model_copy(update={"ranking": ties_by(ranks)})
    return ranks if ranks_of(spaced) == ranks_of(verdict) and max(ranks.values()) < 10_000 else None


def _replies_of(transcript: Transcript) -> list[Reply]:
    """The teacher's mistakes stay in view, so that a repair can be learned, but are not trained on."""
    replies = [
        Reply(
            text=turn.prose,
            calls=tuple(result.call for result in turn.results),
            train=all(result.ok for result in turn.results),
        )
        for turn in transcript.turns
        if turn.results
    ]
    return [part for reply in replies for part in one_call_each(reply)]
