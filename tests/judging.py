"""Verification as a run does it, for one patch at a time."""

from trainer.environments.task_environment import open_environment
from trainer.verification.checking import check_environment
from trainer.verification.verifier import verify


def verifier(task, sandbox, seed=0):
    """The task's check, and a function from changed files to their result. None deletes a file."""
    site = open_environment(task, sandbox)
    check = check_environment(site, seed)

    def judge(changes):
        files = {path: text for path, text in (site.task.repository | changes).items() if text is not None}
        return verify(site, files, check.calibration)

    return check, judge


def judged(task, changes, sandbox):
    return verifier(task, sandbox)[1](changes)
