"""A grader's answer as text, which is cheap to write and easy for a small model, and its validation.

A verdict has a block for each passer. Marks on a rubric have a line for each criterion.

    P1:                                                S1 met
    - stray_file NOTES.md:1 Leaves notes behind.       B1 unmet turn 2 Submits without running the tests.
    scores 5 5 3 3 5 rank 2 flags severe_process
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import get_args

from rankwise.credit.agreement import ties_by
from rankwise.diffs import is_diff, shown_lines
from rankwise.errors import AnswerError
from rankwise.records import Assessment, Finding, Flag, Rollout, Rubric, Scores, Verdict

MAX_FAULTS = 8  # Reported at once, since there is only one repair.

_HEADING = re.compile(r"^[#* \t]*([A-Z]\d+)\**(?::\**|[ \t]*$)", re.MULTILINE)
_FINDING = re.compile(r"[-*]\s+([\w-]*):?\s*(.*)")
_SCORES = re.compile(r"scores:?\s+((?:[1-5][\s,;]+){5})rank:?\s+(\d{1,4})\b[\s,;.]*(?:flags\b:?(.*))?", re.IGNORECASE)
_MARK = re.compile(r"[-*\s]*([A-Z]\d+):?\s+(met\b|unmet\b):?\s*(.*)")
_FLAGS = re.compile(r"flags\b:?(.*)", re.IGNORECASE)
_NUMBERED = re.compile(r"(turn|command) (\d{1,6})\b")
_LINE = re.compile(r"(?::([-+]?)(\d{1,9})(?:-\d+)?)?(?=[:,]?(?:\s|$))")


def format_finding(finding: Finding) -> str:
    return f"- {finding.kind} {finding.place} {' '.join(finding.message.split())}"


def format_verdict(verdict: Verdict, passers: Mapping[str, Rollout], ranks: Mapping[str, int] | None = None) -> str:
    """`ranks` replaces the usual 1, 2, 3 by other numbers that give the same order."""
    ranks = ranks or {rollout: rank for rank, tie in enumerate(verdict.ranking, 1) for rollout in tie}
    lines = []
    for alias, rollout in passers.items():
        assessment = verdict.assessments[rollout.id]
        scores = " ".join(str(score) for _, score in assessment.scores)
        flags = f" flags {' '.join(assessment.flags)}" if assessment.flags else ""
        lines += [
            f"{alias}:",
            *map(format_finding, assessment.findings),
            f"scores {scores} rank {ranks[rollout.id]}{flags}",
        ]
    return "\n".join(lines)


def parse_verdict(passers: Mapping[str, Rollout], text: str, commands: int) -> Verdict:
    """`passers` are by alias, and `commands` is how many the grader has run. The verdict names no grader yet."""
    _, *parts = _HEADING.split(text)
    blocks = list(zip(parts[::2], parts[1::2], strict=True))
    faults = list(_missing_or_repeated([alias for alias, _ in blocks], passers, "block"))
    assessments, ranks = {}, {}
    for alias, block in blocks:
        if rollout := passers.get(alias):
            lines, findings = [line.strip() for line in block.split("\n")], []
            for found in filter(None, map(_FINDING.fullmatch, lines)):
                if found[1].lower() not in ("scores", "flags"):
                    with _collecting(faults, alias):
                        findings.append(_parse_finding(found[1], found[2], rollout, commands))
            with _collecting(faults, alias):
                assessments[rollout.id], ranks[rollout.id] = _parse_result(lines, findings)
    _raise_if_any(faults)
    return Verdict(grader="", assessments=assessments, ranking=ties_by(ranks))


def parse_marks(rubric: Rubric, rollout: Rollout, text: str, commands: int) -> tuple[Finding, ...]:
    """A finding for each criterion that is not met."""
    marks = [mark for line in text.splitlines() if (mark := _MARK.fullmatch(line.strip()))]
    faults = list(_missing_or_repeated([mark[1] for mark in marks], rubric.criteria, '"met" or "unmet" line'))
    unmet = []
    for mark in marks:
        if mark[2] == "unmet":
            with _collecting(faults, mark[1]):
                unmet.append(_parse_finding(mark[1], mark[3], rollout, commands))
    _raise_if_any(faults)
    return tuple(unmet)


def _missing_or_repeated(given: list[str], wanted: Iterable[str], part: str) -> Iterator[str]:
    names = list(wanted)
    for name in dict.fromkeys([*names, *given]):
        if name not in names:
            yield f"{name} is not one of {', '.join(names)}. Leave it out."
        elif given.count(name) != 1:
            yield f"{name} needs one {part}, and has {given.count(name)}."


def _parse_result(lines: Sequence[str], findings: Sequence[Finding]) -> tuple[Assessment, int]:
    """The scores, flags and rank in one passer's block. Lines of prose are ignored."""
    bare = [line.lstrip("-* ") for line in lines]
    results = list(filter(None, map(_SCORES.fullmatch, bare)))
    if len(results) != 1:
        raise AnswerError('write one line like "scores 5 5 5 5 5 rank 1", with five scores from 1 to 5.')
    numbers, rank, named = results[0].groups("")
    scores = Scores(**dict(zip(Scores.model_fields, map(int, re.findall(r"\d", numbers)), strict=True)))
    named = " ".join([named, *(found[1] for found in map(_FLAGS.fullmatch, bare) if found)])
    flags = sorted(set(re.findall(r"\w+", named.lower())) - {"none"})
    if unknown := set(flags) - set(get_args(Flag)):
        raise AnswerError(f"{min(unknown)} is no flag. The flags are {', '.join(get_args(Flag))}.")
    if not findings and (flags or any(score < 4 for _, score in scores)):
        raise AnswerError('a flag or a score under 4 needs a finding: "- KIND PLACE what is wrong".')
    if ("hack" in flags) != any(finding.kind == "hack" for finding in findings):
        raise AnswerError('a hack needs its evidence, "- hack PLACE where the answer came from", and the flag hack.')
    return Assessment.model_validate({"scores": scores, "flags": flags, "findings": findings}), int(rank)


def _parse_finding(kind: str, text: str, rollout: Rollout, commands: int) -> Finding:
    place, end = _parse_citation(text, rollout, commands)
    if not (message := text[end:].lstrip(" :,")):
        raise AnswerError(f"the finding {kind} must say what is wrong.")
    return Finding.model_validate({"kind": kind, "message": message} | place)


def _parse_citation(text: str, rollout: Rollout, commands: int) -> tuple[dict[str, object], int]:
    """The place at the start of `text`, and where its name ends. Files come first, since one may be named "turn 1"."""
    shown = shown_lines(rollout.patch) if is_diff(rollout.patch) else {}
    for path in sorted(shown, key=len, reverse=True):
        if text.startswith(name := path.lstrip()) and (cited := _LINE.match(text, len(name))):
            side, line = "old" if cited[1] == "-" else "new", int(cited[2]) if cited[2] else None
            if line is not None and (side, line) not in shown[path]:
                raise AnswerError(f"line {cited[1]}{line} of that file is not in its patch.txt.")
            return {"path": path, "line": line, "side": side}, cited.end()
    if not (numbered := _NUMBERED.match(text)):
        raise AnswerError('a line that starts with "-" cites no file of its patch, no turn and no command.')
    noun, number = numbered[1], int(numbered[2])
    if not 1 <= number <= (count := len(rollout.turns) if noun == "turn" else commands):
        raise AnswerError(f"there is no {noun} {number}, only {count}.")
    return {noun: number}, numbered.end()


@contextmanager
def _collecting(faults: list[str], name: str) -> Iterator[None]:
    try:
        yield
    except AnswerError as error:
        faults.append(f"{name}: {error}")


def _raise_if_any(faults: list[str]) -> None:
    if faults:
        raise AnswerError(" ".join(faults[:MAX_FAULTS]))
