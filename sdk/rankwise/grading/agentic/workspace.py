"""The agentic grader's workspace: a group as files, and tools whose every output is fenced as data."""

import posixpath
import random
import re
from collections.abc import Mapping

from rankwise.agent.tools import shorten
from rankwise.diffs import NO_FILE, apply_hunks, difference, files_of, hunks_of, is_diff, overview, path_of
from rankwise.errors import WorkspaceError
from rankwise.grading.agentic.answers import format_finding
from rankwise.grading.protocol import Evidence, Facts
from rankwise.grading.static.replies import NO_TASK, patch_of
from rankwise.records import Files, Group, Rollout, Task, ToolCall, Turn
from rankwise.seeds import derive_seed

MAX_STATEMENT_CHARS = 3000  # In the opening message. task.md has all of it.
MAX_SUMMARY_CHARS = 80  # Of each call, and of its output.
MAX_MATCH_CHARS = 200  # Of each line that a search shows.

# The fence's own tags, and the start of most chat templates' special tokens, which a server would honour.
_MARKUP = re.compile(r"<(?=\s*/?\s*data\b|[|\uff5c])", re.IGNORECASE)


def fenced(text: str) -> str:
    """Marks text as data. A zero-width space keeps anything inside from closing the fence."""
    inert = _MARKUP.sub("<\u200b", text)
    return f"<data>\n{inert}\n</data>"


def draw_aliases(group: Group, seed: int, reverse: bool = False) -> dict[str, str]:
    """The rollouts' ids, shuffled, under names that say only who passed: P1, P2 and so on, then F1 for a failure."""
    rng = random.Random(derive_seed(seed, group.task, *(rollout.seed for rollout in group.scorable)))
    order = rng.sample(group.scorable, len(group.scorable))
    if reverse:
        order.reverse()
    return {
        f"{letter}{number}": rollout.id
        for letter, passed in (("P", True), ("F", False))
        for number, rollout in enumerate((one for one in order if one.passed == passed), 1)
    }


class GraderWorkspace:
    def __init__(
        self,
        group: Group,
        aliases: Mapping[str, str],
        facts: Facts,
        task: Task | None,
        evidence: Evidence | None,
        limit: int,
    ) -> None:
        """Without `evidence` nothing can be run. `limit` is the most characters of one output."""
        rollouts = {rollout.id: rollout for rollout in group.rollouts}
        self.candidates = {alias: rollouts[rollout] for alias, rollout in aliases.items()}
        self.passers = {alias: rollout for alias, rollout in self.candidates.items() if rollout.passed}
        self.commands = 0  # How many have been run. A finding may cite one by its number.
        self._evidence, self._limit = evidence, limit

        lines = [facts.note] if facts.note else []
        for alias, rollout in self.passers.items():
            lines += [f"{alias}:", *map(format_finding, facts.findings[rollout.id])]
        self.files = {"task.md": group.statement, "facts.txt": "\n".join(lines)}
        for alias, rollout in self.candidates.items():
            self.files |= {f"{alias}/{name}": text for name, text in _files_about(rollout).items()}
        if task:
            self.files |= {f"repo/{path}": text for path, text in task.repository.items()}

    @property
    def opening(self) -> str:
        """The first user message: the task, and the files that each passer changes."""
        lines = [f"{alias}: {_overview(rollout)}" for alias, rollout in self.passers.items()]
        failures = ", ".join(alias for alias, rollout in self.candidates.items() if not rollout.passed)
        shown = fenced("\n".join([shorten(self.files["task.md"], MAX_STATEMENT_CHARS), *lines]))
        return shown + (f"\nFailed, as context only: {failures}" if failures else "")

    async def use(self, call: ToolCall, seconds_left: float) -> str:
        """The output of a call to any tool but submit. Raises WorkspaceError."""
        match call.name, call.arguments:
            case "list", {"path": path}:
                return self._as_data(self._list(path))
            case "read", {"path": path}:
                return self._read(path)
            case "search", {"path": path, "text": text}:
                return self._as_data(self._search(path, text) or "No line holds that text.")
            case "compare", {"first": first, "second": second}:
                repository = self._evidence.task.repository if self._evidence else None
                patch = difference(repository, self._patch(first), self._patch(second))
                return self._as_data(patch or "They are the same.")
        return await self._run(call, seconds_left)

    async def _run(self, call: ToolCall, seconds_left: float) -> str:
        """Runs a command, or the tests, on a candidate's files."""
        if self._evidence is None:
            raise WorkspaceError("these rollouts came without their repository, so nothing can be run.")
        files = apply_hunks(self._evidence.task.repository, hunks_of(self._patch(call.arguments["candidate"])))
        if call.name == "test":
            output = await self._evidence.test(files)
        else:
            output = await self._evidence.run(files, call.arguments["command"], seconds_left)
        self.commands += 1
        return f"Command {self.commands}:\n{self._as_data(output)}"

    def _list(self, path: str) -> str:
        start = len(folder) + 1 if (folder := _normalised(path)) else 0
        entries = ("".join(name[start:].partition("/")[:2]) or name for name in self._files_under(path))
        return "\n".join(dict.fromkeys(entries))

    def _read(self, path: str) -> str:
        name, start = _normalised(path), 1
        if name not in self.files and (numbered := re.fullmatch(r"(.*):(\d{1,9})", name)):
            name, start = numbered[1], max(1, int(numbered[2]))
        name = name if name in self.files else f"repo/{name}"  # As the statement and the patches write it.
        if name not in self.files:
            raise WorkspaceError("no such file. List a folder to see its files.")
        text = "\n".join(self.files[name].split("\n")[start - 1 :])
        if len(text) <= self._limit:
            return fenced(text)
        shown = text[: self._limit].rpartition("\n")[0] or text[: self._limit]
        following = start + shown.count("\n") + 1
        return f"{fenced(shown)}\nThere is more. Add :{following} to the path to read on."

    def _search(self, path: str, text: str) -> str:
        return "\n".join(
            f"{name}:{number}: {line.strip()[:MAX_MATCH_CHARS]}"
            for name, content in self._files_under(path).items()
            for number, line in enumerate(content.split("\n"), 1)
            if text.casefold() in line.casefold()
        )

    def _files_under(self, path: str) -> Files:
        prefix = f"{folder}/" if (folder := _normalised(path)) else ""
        if found := {name: text for name, text in self.files.items() if f"{name}/".startswith(prefix)}:
            return found
        raise WorkspaceError("no such file or folder. List . to see the top.")

    def _patch(self, candidate: str) -> str:
        if (alias := candidate.strip(" /").upper()) == "REPO":
            return ""
        if not (rollout := self.candidates.get(alias)):
            raise WorkspaceError(f"no such candidate. Use {', '.join(self.candidates)} or repo.")
        patch = patch_of(rollout, self._evidence.task if self._evidence else NO_TASK)
        if self._evidence and patch and not is_diff(patch):
            raise WorkspaceError(f"the patch of {alias} is not a unified diff.")
        return patch

    def _as_data(self, output: str) -> str:
        return fenced(shorten(output, self._limit))


def _normalised(path: str) -> str:
    """The path from the top of the workspace. The top itself is the empty path."""
    return posixpath.normpath(f"/{path.strip()}").lstrip("/")


def _overview(rollout: Rollout) -> str:
    if rollout.patch.strip():
        return overview(rollout.patch) if is_diff(rollout.patch) else "not a unified diff"
    return f"no patch, but code in turn {len(rollout.turns)}" if patch_of(rollout, NO_TASK) else "no change"


def _files_about(rollout: Rollout) -> Files:
    turns = list(enumerate(rollout.turns, 1))
    return {
        "patch.txt": _numbered_patch(rollout),
        "summary.txt": "\n".join(f"turn {number}: {_summary(turn)}" for number, turn in turns),
        "transcript.txt": "\n".join(f"# turn {number}\n{_in_full(turn)}" for number, turn in turns),
        "tests.txt": rollout.test_output,
    }


def _summary(turn: Turn) -> str:
    calls = [
        f"{_one_line(' '.join([result.call.name, *result.call.arguments.values()]))} -> {_one_line(result.output)}"
        for result in turn.results
    ]
    if turn.is_talk:
        return " -> ".join(map(_one_line, filter(None, [turn.text, turn.feedback])))
    return "; ".join(calls) or f"no call: {_one_line(turn.text)}"


def _one_line(text: str) -> str:
    line = " ".join(text[: 10 * MAX_SUMMARY_CHARS].split())
    return line if len(line) <= MAX_SUMMARY_CHARS else line[:MAX_SUMMARY_CHARS] + "..."


def _in_full(turn: Turn) -> str:
    parts = [_fork_note(turn), turn.prose if turn.results else turn.text]
    if turn.is_talk and turn.feedback:
        parts += ["## answer", turn.feedback]
    for result in turn.results:
        arguments = [f"{name}: {value}" for name, value in result.call.arguments.items()]
        parts += [f"## call {result.call.name}", *arguments, "## output", result.output]
    return "\n".join(filter(None, parts))


def _fork_note(turn: Turn) -> str:
    if not turn.fork:
        return ""
    return f"(The agent goes on from turn {turn.fork.after}.)" if turn.fork.after else "(The agent starts afresh.)"


def _numbered_patch(rollout: Rollout) -> str:
    """A patch with the number of each line, so that the grader can cite it."""
    if not rollout.patch.strip() and patch_of(rollout, NO_TASK):
        return f"There is no patch. Turn {len(rollout.turns)} is:\n{rollout.turns[-1].text}"
    if not is_diff(rollout.patch):
        return rollout.patch.strip() or "No file was changed."
    lines = []
    for file in files_of(rollout.patch):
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
    return "\n".join(lines)
