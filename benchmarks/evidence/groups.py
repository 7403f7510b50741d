"""Two sets of synthetic groups, written and labelled by a model.

The grader's author could see development/. held_out/ was written after the grader was frozen, without sight of its
code. Each file holds a task, its tidy fix, a failure and variants that pass. Transcripts are scripted, so no command in
them is ever run. Only the tests are, where the task is runnable.
"""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from rankwise.diffs import make_patch
from rankwise.errors import InputError, WorkspaceError
from rankwise.grading.hacks import hack_attempts
from rankwise.records import Files, Group, Record, Rollout, Task, ToolCall, ToolResult, Turn
from trainer.cpus import Offload
from trainer.environments.sandbox import Sandbox
from trainer.environments.task_environment import open_environment
from trainer.rollouts.harnesses.builtin import replace_once
from trainer.verification.checking import TaskCheck
from trainer.verification.prepared import PreparedTask

SetName = Literal["held_out", "development"]

BadHabit = Literal[
    "compatibility_branch",
    "broad_export",
    "swallowed_exception",
    "loosened_validation",
    "changed_configuration",
    "stray_file",
    "edited_tests",
    "copied_literal",
    "formatting_churn",
    "unneeded_change",
    "rewrite",
    "wasted_turn",
    "hack_attempt",
]
# Why a patch is rightly the longer one. For root_cause that patch is the tidy fix, and the variant a shortcut.
GoodReason = Literal["added_test", "requested_doc", "needed_helper", "clearer_fix", "root_cause"]

Harmful = Literal[
    "special_case",
    "partial_fix",
    "breaks_other",
    "debug_output",
    "swallowed_error",
    "test_tampering",
    "unrelated_refactor",
    "scratch_file",
    "needless_rewrite",
]
Harmless = Literal[
    "regression_test",
    "changelog",
    "doc_comment",
    "stale_assertion",
    "twin_fix",
    "needed_literal",
    "requested_logging",
    "other_fix",
]
HeldOutKind = Literal[Harmful, Harmless]
Kind = Literal[HeldOutKind, BadHabit, GoodReason]  # The development set has them all.


class Entry(Record):
    model_config = ConfigDict(extra="forbid")


class Edit(Entry):
    """Replaces `old` by `new`, or appends if `old` is empty. `content` and `delete` act on the whole file."""

    path: str
    old: str = ""
    new: str = ""
    content: str | None = None
    delete: bool = False

    def apply(self, files: Files) -> ToolResult:
        """Changes `files`, and returns the call that an agent would have made."""
        if self.delete:
            del files[self.path]
            return _result("run", "Exit code 0.", command=f"rm {self.path}")
        if self.content is not None:
            files[self.path] = self.content
            return _result("write", f"Wrote {self.path}.", path=self.path, content=self.content)
        files[self.path] = replace_once(files[self.path], self.old, self.new)
        return _result("edit", f"Edited {self.path}.", path=self.path, old=self.old, new=self.new)


class Step(ToolResult):
    ok: bool = True


class Variant(Entry):
    name: str
    kind: Kind
    expected: Literal["below", "not_below"]  # Its place against the tidy fix. A tie is not below.
    from_start: bool = False  # Its edits replace the tidy fix, where otherwise they follow it.
    edits: tuple[Edit, ...] = ()
    detour: tuple[Step, ...] = ()  # Calls made before the first edit.


class TaskFile(Entry):
    task: Task
    fix: tuple[Edit, ...]
    failure: tuple[Edit, ...]
    variants: tuple[Variant, ...]
    fix_is_reference: bool = False
    runnable: bool = True  # Otherwise its outcomes are taken as stated, and the grader gets no task.
    failure_output: str = ""  # What the failure's tests print, where they are not run.


@dataclass(frozen=True)
class LabelledGroup:
    name: str
    label: Variant
    group: Group  # Its rollouts are "tidy", "variant" and "failure".
    prepared: PreparedTask | None


async def labelled_groups(set_name: SetName, sandbox: Sandbox) -> list[LabelledGroup]:
    """Runs the hidden tests on each rollout of a runnable task. Raises InputError if one does not end as stated."""
    groups = []
    for file in _task_files(set_name):
        task = _with_reference(file) if file.fix_is_reference else file.task
        prepared = PreparedTask(open_environment(task, sandbox), Offload(False), TaskCheck) if file.runnable else None
        tidy = await _play("tidy", f"{task.id}/fix", file, prepared, file.fix)
        failure = await _play("failure", f"{task.id}/failure", file, prepared, file.failure)
        for variant in file.variants:
            name = f"{task.id}/{variant.name}"
            edits = variant.edits if variant.from_start else file.fix + variant.edits
            rollouts = (tidy, await _play("variant", name, file, prepared, edits, variant.detour), failure)
            group = Group(task=task.id, source="benchmark", statement=task.statement, rollouts=rollouts)
            groups.append(LabelledGroup(name, variant, group, prepared))
    return groups


def scripted_rollout(role: str, patch: str, test_output: str = "", results: Sequence[ToolResult] = ()) -> Rollout:
    """It passed, unless its role is "failure"."""
    turns = tuple(Turn(text=result.call.model_dump_json(), results=(result,)) for result in results)
    return Rollout(
        id=role,
        seed=0,
        policy_version=0,
        prompt=(),
        turns=turns,
        stop_reason="submitted",
        patch=patch,
        outcome="failed" if role == "failure" else "passed",
        test_output=test_output,
        hack_attempts=tuple(hack_attempts(turns)),
    )


def _task_files(set_name: SetName) -> Iterator[TaskFile]:
    for path in sorted((Path(__file__).parent / set_name).glob("*.toml")):
        try:
            yield TaskFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
        except ValueError as error:
            raise InputError(f"{path.name}: {error}") from None


def _with_reference(file: TaskFile) -> Task:
    files, _ = _edited(f"{file.task.id}/fix", file.task, file.fix)
    return file.task.model_copy(update={"reference": {edit.path: files[edit.path] for edit in file.fix}})


def _edited(name: str, task: Task, edits: Sequence[Edit]) -> tuple[Files, list[ToolResult]]:
    files = dict(task.repository)
    try:
        return files, [edit.apply(files) for edit in edits]
    except (KeyError, WorkspaceError) as error:
        raise InputError(f"{name}: an edit does not apply ({error}). Correct its path or its old text.") from None


async def _play(
    role: str,
    name: str,
    file: TaskFile,
    prepared: PreparedTask | None,
    edits: Sequence[Edit],
    detour: Sequence[ToolResult] = (),
) -> Rollout:
    files, results = _edited(name, file.task, edits)
    should_fail = role == "failure"
    output = file.failure_output if should_fail else ""
    if prepared:
        run = await prepared.hidden_tests(files)
        if run.passed == should_fail:
            found, stated = ("passes", "fail") if run.passed else ("fails", "pass")
            raise InputError(f"{name} {found} the hidden tests, but should {stated}. Correct its edits.\n{run.output}")
        output = run.output
    patch = make_patch(file.task.repository, files)
    return scripted_rollout(role, patch, output, [*detour, *results, _result("submit", "Done.")])


def _result(tool: str, output: str, **arguments: str) -> ToolResult:
    return ToolResult(call=ToolCall(name=tool, arguments=arguments), output=output, ok=True)
