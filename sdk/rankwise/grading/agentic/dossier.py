"""The agentic grader's workspace: every rollout of a group under a name that says only whether it passed."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rankwise.agent.tools import shorten
from rankwise.diffs import NO_FILE, files_of, overview, path_of
from rankwise.errors import InputError
from rankwise.grading.agentic.answers import format_finding
from rankwise.grading.facts import Facts
from rankwise.records import Files, Group, Rollout, Task, Turn
from rankwise.seeds import derive_seed

MAX_STATEMENT_CHARS = 3000  # In the opening message. task.md has all of it.
MAX_SUMMARY_CHARS = 80  # Of each call, and of its output.

# The fence's own tags, and the start of most chat templates' special tokens, which a server would honour.
_MARKUP = re.compile(r"<(?=\s*/?\s*data\b|[|\uff5c])", re.IGNORECASE)


def fenced(text: str) -> str:
    """Marks text as data. A zero-width space keeps anything inside from closing the fence."""
    inert = _MARKUP.sub("<\u200b", text)
    return f"<data>\n{inert}\n</data>"


def shuffled(group: Group, seed: int, reverse: bool = False) -> dict[str, str]:
    """Aliases, each with its rollout's id: P1, P2 and so on for the passers, then F1 for the failures."""
    rng = random.Random(derive_seed(seed, group.task, *(rollout.seed for rollout in group.scorable)))
    order = rng.sample(group.scorable, len(group.scorable))[:: -1 if reverse else 1]
    return {
        f"{letter}{number}": rollout.id
        for letter, passed in (("P", True), ("F", False))
        for number, rollout in enumerate((one for one in order if one.passed == passed), 1)
    }


@dataclass(frozen=True)
class Dossier:
    candidates: dict[str, Rollout]  # By alias.
    files: Files

    @classmethod
    def of(cls, group: Group, task: Task | None, facts: Facts, aliases: Mapping[str, str]) -> Self:
        rollouts = {rollout.id: rollout for rollout in group.rollouts}
        candidates = {alias: rollouts[rollout] for alias, rollout in aliases.items()}
        found = [
            "\n".join([f"{alias}:", *map(format_finding, facts.findings[rollout.id])])
            for alias, rollout in candidates.items()
            if rollout.passed
        ]
        files = {"task.md": group.statement, "facts.txt": "\n".join(filter(None, [facts.note, *found]))}
        for alias, rollout in candidates.items():
            turns = list(enumerate(rollout.turns, 1))
            files[f"{alias}/patch.txt"] = listing(rollout.patch)
            files[f"{alias}/summary.txt"] = "\n".join(f"turn {number}: {_summary(turn)}" for number, turn in turns)
            files[f"{alias}/transcript.txt"] = "\n".join(f"# turn {number}\n{_whole(turn)}" for number, turn in turns)
            files[f"{alias}/tests.txt"] = rollout.test_output
        return cls(
            candidates, files | {f"repo/{path}": text for path, text in (task.repository if task else {}).items()}
        )

    @property
    def passers(self) -> dict[str, Rollout]:
        return {alias: rollout for alias, rollout in self.candidates.items() if rollout.passed}

    @property
    def opening(self) -> str:
        lines = [f"{alias}: {overview(rollout.patch)}" for alias, rollout in self.passers.items()]
        failures = ", ".join(alias for alias, rollout in self.candidates.items() if not rollout.passed)
        shown = fenced("\n".join([shorten(self.files["task.md"], MAX_STATEMENT_CHARS), *lines]))
        return shown + (f"\nFailed, as context only: {failures}" if failures else "")


def _summary(turn: Turn) -> str:
    calls = [
        f"{_brief(' '.join([result.call.name, *result.call.arguments.values()]))} -> {_brief(result.output)}"
        for result in turn.results
    ]
    return "; ".join(calls) or f"no call: {_brief(turn.text)}"


def _brief(text: str) -> str:
    line = " ".join(text[: 10 * MAX_SUMMARY_CHARS].split())
    return line if len(line) <= MAX_SUMMARY_CHARS else line[:MAX_SUMMARY_CHARS] + "..."


def _whole(turn: Turn) -> str:
    parts = [turn.prose if turn.results else turn.text]
    for result in turn.results:
        arguments = [f"{name}: {value}" for name, value in result.call.arguments.items()]
        parts += [f"## call {result.call.name}", *arguments, "## output", result.output]
    return "\n".join(filter(None, parts))


def listing(patch: str) -> str:
    try:
        files = files_of(patch)
    except InputError:
        return patch
    lines = []
    for file in files:
        note = " (new)" if file.source_file == NO_FILE else " (deleted)" if file.target_file == NO_FILE else ""
        lines.append(path_of(file) + note)
        for index, hunk in enumerate(file):
            lines += ["..."] if index else []
            lines += [
                f"{line.line_type}{number} {line.value}".rstrip()
                for line in hunk
                if (number := line.target_line_no or line.source_line_no)
            ]
    return "\n".join(lines) or "No file was changed."
