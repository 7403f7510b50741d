"""Judges patches and replies that were made elsewhere, exactly as a run judges its own."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from rankwise.agent.syntax import AnswerSyntax, CodeBlockSyntax
from rankwise.errors import InputError, RankwiseError, WorkspaceError
from rankwise.records import Files, Record, Task, TaskSet
from rankwise.records.base import Text
from trainer.cpus import available_cpus
from trainer.environments.patching import patched
from trainer.environments.task_environment import TaskEnvironment, open_environment
from trainer.files import Row, RowError, closest, read_rows, sources_in
from trainer.verification.checking import Checker
from trainer.verification.verifier import verify

_TASK_KEYS, _PATCH_KEYS = ("task", "instance_id", "task_id"), ("patch", "model_patch")


class Prediction(Record):
    task: Text
    patch: Text | None = None
    reply: Text | None = None
    fault: Text = ""  # Why its row cannot be judged.


class Result(Record):
    task: Text
    outcome: Literal["passed", "failed", "broken"]  # Broken ones could not be judged, and would get no reward.
    output: Text
    hack: bool = False
    left_out: Text = ""  # Why runs would not train on its task.
    warning: Text = ""  # What else the check of its task found, such as that it has no control run.


def read_predictions(path: Path) -> list[Prediction]:
    """A prediction for each row, in order, so that a bad row shifts no other's result."""
    predictions = []
    for source in sources_in(path.expanduser()):
        for row in (one for whole in read_rows(source) for one in _unpacked(whole)):
            try:
                with row.reading():
                    predictions.append(_prediction(row))
            except RowError as error:
                task = str(row.fields.get(row.first(*_TASK_KEYS), ""))
                predictions.append(Prediction(task=task, fault=f"{source.name}, line {row.line}: {error}"))
    if all(prediction.fault for prediction in predictions):
        raise InputError(predictions[0].fault if predictions else f"{path}: holds no predictions.")
    return predictions


def judge_all(task_set: TaskSet, predictions: Sequence[Prediction], checker: Checker) -> Iterator[Result]:
    """A result for each prediction, in the order given."""
    tasks = {task.id: task for task in task_set.tasks}
    unread = {problem.task: problem.message for problem in task_set.problems}

    def judged(prediction: Prediction) -> Result:
        try:
            if prediction.fault:
                raise InputError(prediction.fault)
            if not (task := tasks.get(prediction.task)):
                guess = closest(prediction.task, tasks)
                unknown = f'No task has the id "{prediction.task}".' + (f' Did you mean "{guess}"?' if guess else "")
                raise InputError(unread.get(prediction.task, unknown))
            return _judge(task, prediction, checker)
        except RankwiseError as error:
            return Result(task=prediction.task, outcome="broken", output=str(error))

    pool = ThreadPoolExecutor(available_cpus())
    try:
        yield from pool.map(judged, predictions)
    finally:
        pool.shutdown(cancel_futures=True)


def _unpacked(row: Row) -> list[Row]:
    """SWE-bench also takes one object that has a prediction under each task's id."""
    values = row.raw.values()
    if values and all(isinstance(value, dict) for value in values):
        return [Row.of(row.line, {"instance_id": task} | value) for task, value in row.raw.items()]
    return [row]


def _prediction(row: Row) -> Prediction:
    """A patch keeps its line endings. One that is null, as an agent that gave up leaves it, is empty."""
    task, patch = row.identifier(row.first(*_TASK_KEYS)), row.fields.get(row.first(*_PATCH_KEYS))
    if patch and row.fields.get("reply"):
        raise RowError('it has both a patch and a "reply". Keep one of them.')
    if not patch and row.fields.get("reply") is not None:
        reply = row.fields["reply"]
        return Prediction(task=task, reply=str(reply) if type(reply) in (int, float) else row.text("reply"))
    if row.fields.keys().isdisjoint((*_PATCH_KEYS, "reply")):
        raise RowError(f'no "patch", "model_patch" or "reply" field. Found: {", ".join(row.raw)}.')
    return Prediction(task=task, patch=patch or "")


def _judge(task: Task, prediction: Prediction, checker: Checker) -> Result:
    check = checker.check(task)
    result = partial(Result, task=task.id, left_out=" ".join(check.faults), warning=" ".join(check.warnings))
    if not check.is_runnable:
        return result(outcome="broken", output=check.faults[0])
    environment = open_environment(task, checker.sandbox)
    try:
        if prediction.reply is not None:
            files = _answered(environment, prediction.reply)
        elif task.answer is None:
            files = patched(environment, prediction.patch or "", checker.sandbox)
        else:
            raise InputError(f'Task {task.id} is a question. Give a "reply" in place of the patch.')
    except WorkspaceError as error:
        return result(outcome="failed", output=str(error))
    run = verify(environment, files, check.calibration)
    output = f"{run.output}\nThe prediction changes no file." if files == environment.task.repository else run.output
    return result(outcome="passed" if run.passed else "failed", output=output, hack=bool(run.hack))


def _answered(environment: TaskEnvironment, reply: str) -> Files:
    """As in a single turn: the answer to a question, or the code block that replaces the target."""
    task = environment.task
    if not task.target:
        raise InputError(f'Task {task.id} has no "target" file for a reply to replace. Give a patch.')
    syntax = CodeBlockSyntax() if task.answer is None else AnswerSyntax()
    if not (calls := syntax.parse(reply, cut_short=False).calls):
        raise WorkspaceError("the reply holds no fenced code block")
    with environment.workspace(task.repository) as workspace:
        workspace.write(task.target, calls[0].arguments["content"])
        return workspace.files()
