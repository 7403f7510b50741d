"""Tasks that a run may draw no more. Its worker passes each change on, and it holds from the next step."""

from dashboard.accounts.models import User
from dashboard.runs.models import Block, Run
from dashboard.tasksets import catalog
from rankwise.errors import InputError


def block(run: Run, source: str, task: str, owner: User) -> Block:
    if not run.is_trained_here:
        raise InputError("Only a run that Rankwise trains draws tasks.")
    if source not in run.run_config.tasks.train or catalog.find_task(source, task) is None:
        raise InputError(f'"{task}" of "{source}" is not among the tasks of this run\'s training sets.')
    return run.blocks.get_or_create(source=source, task=task, defaults={"owner": owner})[0]
