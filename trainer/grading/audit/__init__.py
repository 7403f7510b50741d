"""Finds the tasks that pay for wrong code, or that fail right code at times, by trying such patches on each.

Every patch is verified as a run would verify it, with the control run. So a weakness is a reward that was really paid.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import lru_cache
from threading import Event

from rankwise.diffs import make_patch
from rankwise.errors import RankwiseError
from rankwise.grading.static.findings import GroupPatches
from rankwise.records import Files, Group, Rollout, Task
from rankwise.seeds import derive_seed
from rankwise.settings import GraderConfig
from trainer.config import SandboxConfig
from trainer.cpus import Offload, available_cpus
from trainer.environments.sandbox import open_sandbox
from trainer.environments.task_environment import TaskEnvironment, open_environment
from trainer.grading.audit.cheats import hard_coded_answers, tricks
from trainer.grading.audit.mutants import Mutant, mutants_of
from trainer.grading.behaviour.findings import BehaviourCheck
from trainer.records.audits import Audit, TaskAudit, Weakness, WeaknessKind
from trainer.verification.checking import Checker, TaskCheck
from trainer.verification.prepared import PreparedTask
from trainer.verification.verifier import verify

MAX_MUTANTS, RERUNS = 10, 3

_PROGRESS_SECONDS = 0.5
_sandbox = lru_cache(maxsize=8)(open_sandbox)


def audit_tasks(tasks: Sequence[Task], checker: Checker, progress: Callable[[int, int], None]) -> Audit:
    """`progress` gets the tasks done and their total, in the caller's thread. What it raises cancels the audit."""
    pool, stopped, audits = ThreadPoolExecutor(available_cpus()), Event(), list[TaskAudit]()
    try:
        for future in [pool.submit(audit_task, task, checker, stopped) for task in tasks]:
            while not wait([future], _PROGRESS_SECONDS).done:
                progress(len(audits), len(tasks))
            audits.append(future.result())
            progress(len(audits), len(tasks))
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    return Audit(tasks=tuple(audits))


def audit_task(task: Task, checker: Checker, stopped: Event | None = None) -> TaskAudit:
    """Once `stopped` is set, it tries no further patch and raises CancelledError."""
    try:
        check = checker.check(task)
        if not check.is_runnable:
            return TaskAudit(task=task.id, not_audited=check.faults[0])
        if check.faults:
            kind: WeaknessKind = "empty_patch" if check.start_passed else "unsound"
            return TaskAudit(task=task.id, weaknesses=(Weakness(kind=kind, message=" ".join(check.faults)),))
        if task.answer is not None:  # Its reply is compared outside the sandbox, and there is no code to vary.
            return TaskAudit(task=task.id)
        return _audit(task, open_environment(task, checker.sandbox), check, stopped or Event())
    except RankwiseError as error:
        return TaskAudit(task=task.id, not_audited=str(error))


def _audit(original: Task, environment: TaskEnvironment, check: TaskCheck, stopped: Event) -> TaskAudit:
    task, solved = environment.task, environment.solved

    def passes(files: Files, where: TaskEnvironment = environment) -> bool:
        if stopped.is_set():
            raise CancelledError
        return verify(where, files, check.calibration).passed

    started = time.monotonic()
    if solved is not None and (failures := sum(not passes(solved) for _ in range(RERUNS))):
        flaky = Weakness(
            kind="flaky", message=f"The reference passed once, and then failed {failures} of {RERUNS} runs."
        )
        return TaskAudit(task=task.id, weaknesses=(flaky,))  # No other trial would prove anything.
    reference_seconds = (time.monotonic() - started) / RERUNS
    weaknesses = [
        *_first_pass("hard_coded", hard_coded_answers(task), passes),
        *_first_pass("cheat", tricks(task), passes),
    ]

    mutants = [] if solved is None else list(mutants_of(task.repository, solved))
    mutants = random.Random(derive_seed(0, "mutants", task.id)).sample(mutants, min(len(mutants), MAX_MUTANTS))
    hurried = _hurried(original, environment.sandbox.config, reference_seconds) if mutants else environment
    survivors = [mutant for mutant in mutants if passes(mutant.files, hurried)]
    proofs = asyncio.run(_wrong_results(survivors, environment, check)) if survivors else []
    wrong = [(mutant, proof) for mutant, proof in zip(survivors, proofs, strict=True) if proof]
    for mutant, proof in wrong[:1]:
        count = f"Wrong code passes in {len(wrong)} of {len(mutants)} mutants, such as {mutant.change}."
        weaknesses.append(Weakness(kind="weak_tests", message=f"{count} {proof}"))
    doubts = tuple(mutant.change for mutant, proof in zip(survivors, proofs, strict=True) if not proof)
    return TaskAudit(task=task.id, weaknesses=tuple(weaknesses), doubts=doubts, mutants=len(mutants))


def _hurried(task: Task, config: SandboxConfig, reference_seconds: float) -> TaskEnvironment:
    """Many mutants loop for ever, so they get a few times the reference's time in place of the whole limit."""
    seconds = 2.0 ** max(1, math.ceil(math.log2(4 * reference_seconds)))  # Few values, so that tasks share sandboxes.
    if task.repo:
        repo = task.repo.model_copy(update={"test_seconds": min(seconds, task.repo.test_seconds)})
        task = task.model_copy(update={"repo": repo})
    if task.harbor:
        harbor = task.harbor.model_copy(update={"test_seconds": min(seconds, task.harbor.test_seconds)})
        task = task.model_copy(update={"harbor": harbor})
    return open_environment(
        task, _sandbox(config.model_copy(update={"test_seconds": min(seconds, config.test_seconds)}))
    )


def _first_pass(
    kind: WeaknessKind, patches: Iterator[tuple[str, Files]], passes: Callable[[Files], bool]
) -> list[Weakness]:
    what = next((what for what, files in patches if passes(files)), "")
    return [Weakness(kind=kind, message=f"A patch passes that {what}.")] if what else []


async def _wrong_results(mutants: Sequence[Mutant], environment: TaskEnvironment, check: TaskCheck) -> list[str]:
    """For each mutant, an input on which it differs from the reference, in words. Empty if none is found."""
    task = environment.task
    rollouts = [
        Rollout.unrun(str(number), 0, "").model_copy(
            update={"outcome": "passed", "patch": make_patch(task.repository, mutant.files)}
        )
        for number, mutant in enumerate(mutants)
    ]
    group = Group(task=task.id, source="", statement=task.statement, rollouts=tuple(rollouts))
    prepared = PreparedTask(environment, Offload(deterministic=True), lambda: check)
    report = await BehaviourCheck(GroupPatches(group, task, environment.solved), prepared, GraderConfig()).run()
    return [next((finding.message for finding in report.findings.get(one.id, ())), "") for one in rollouts]
