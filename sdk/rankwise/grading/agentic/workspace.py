"""The agentic grader's workspace: a group as files. Each rollout has an alias that says only whether it passed."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rankwise.agent.tools import shorten
from rankwise.diffs import NO_FILE, files_of, overview, path_of
from rankwise.errors import InputError
from rankwise.grading.agentic.answers import format_finding
from rankwise.grading.protocol import Facts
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


def draw_aliases(group: Group, seed: int, reverse: bool = False) -> dict[str, str]:
    """Aliases, each with its rollout's id: P1, P2 and so on for the passers, then F1 for the failures."""
    rng = random.Random(derive_seed(seed, group.task, *(rollout.seed for rollout in group.scorable)))
    order = rng.sample(group.scorable, len(group.scorable))
    if reverse:
        order.reverse()
    return {
        f"{letter}{number}": rollout.id
        for letter, passed in (("P", True), ("F", False))
        for number, rollout in enumerate((one for one in order if one.passed == passed), 1)
    }


@dataclass(frozen=True)
class GraderWorkspace:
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
            files[f"{alias}/patch.txt"] = _numbered_patch(rollout.patch)
            files[f"{alias}/summary.txt"] = "\n".join(f"turn {number}: {_summary(turn)}" for number, turn in turns)
            files[f"{alias}/transcript.txt"] = "\n".join(f"# turn {number}\n{_in_full(turn)}" for number, turn in turns)
            files[f"{alias}/tests.txt"] = rollout.test_output
        if task:
            files |= {f"repo/{path}": text for path, text in task.repository.items()}
        return cls(candidates, files)

    @property
    def passers(self) -> dict[str, Rollout]:
        return {alias: rollout for alias, rollout in self.candidates.items() if rollout.passed}

    @property
    def opening(self) -> str:
        """The first user message: the task, and the files that each passer changes."""
        lines = [f"{alias}: {overview(rollout.patch)}" for alias, rollout in self.passers.items()]
        failures = ", ".join(alias for alias, rollout in self.candidates.items() if not rollout.passed)
        shown = fenced("\n".join([shorten(self.files["task.md"], MAX_STATEMENT_CHARS), *lines]))
        return shown + (f"\nFailed, as context only: {failures}" if failures else "")


def _summary(turn: Turn) -> str:
    calls = [
        f"{_one_line(' '.join([result.call.name, *result.call.arguments.values()]))} -> {_one_line(result.output)}"
        for result in turn.results
    ]
    return "; ".join(calls) or f"no call: {_one_line(turn.text)}"


def _one_line(text: str) -> str:
    line = " ".join(text[: 10 * MAX_SUMMARY_CHARS].split())
    return line if len(line) <= MAX_SUMMARY_CHARS else line[:MAX_SUMMARY_CHARS] + "..."


def _in_full(turn: Turn) -> str:
    parts = [turn.prose if turn.results else turn.text]
    for result in turn.results:
        arguments = [f"{name}: {value}" for name, value in result.call.arguments.items()]
        parts += [f"## call {result.call.name}", *arguments, "## output", result.output]
    return "\n".join(filter(None, parts))


def _numbered_patch(patch: str) -> str:
    """A patch with the number of each line, so that the grader can cite it."""
    try:
        files = files_of(patch)
    except InputError:
        return patch
    lines = []
    for file in files:
        status = ""
        if NO_FILE in (file.source_file, file.target_file):
            status = " (new)" if file.source_file == NO_FILE else " (deleted)"
        lines.append(path_of(file) + status)
        for index, hunk in enumerate(file):
            if index:
                lines.append("...")
            lines += [
                f"{line.line_type}{number} {line.value}".rstrip()
                for line in hunk
                if (number := line.target_line_no or line.source_line_no)
            ]
    return "\n".join(lines) or "No file was changed."
