"""Applies a patch that was made elsewhere to a task's repository."""

import re

from rankwise.errors import SandboxError, WorkspaceError
from rankwise.records import Files
from trainer.environments.sandbox import Sandbox
from trainer.environments.task_environment import TaskEnvironment
from trainer.environments.workspace import Workspace

# As SWE-bench does, a patch whose context or line endings are slightly off still applies.
_APPLIERS = (
    "git apply --whitespace=nowarn",
    "git apply --whitespace=nowarn --ignore-whitespace",
    "patch --batch --forward --fuzz=5 --strip=1 --no-backup-if-mismatch",
)
_FILE_DIFF = re.compile(r"(?m)^(?=diff --git )")
_NOT_FOUND = 127
_APPLY_SECONDS = 120


def patched(environment: TaskEnvironment, patch: str, sandbox: Sandbox) -> Files:
    """The files after a patch. It is applied in the sandbox, since a model wrote it."""
    if not (parts := [part for part in _FILE_DIFF.split(patch) if part.strip() and not _is_ignored(part, environment)]):
        return environment.task.repository
    text = "".join(parts).removesuffix("\n") + "\n"
    faults = []
    for applier in _APPLIERS:
        with Workspace(environment.task.repository, sandbox, environment.checkout) as workspace:
            result = workspace.execute(applier.split(), _APPLY_SECONDS, stdin=text.encode())
            if not result.exit_code:
                return workspace.files()
        if result.exit_code != _NOT_FOUND:
            faults.append(result.output.strip().partition("\n")[0].partition(" (allow with")[0][:300])
    if not faults:
        raise SandboxError("Neither git nor patch is installed under /usr, so no patch can be applied. Install git.")
    raise WorkspaceError(f"the patch does not apply: {faults[0]}")


def _is_ignored(file_diff: str, environment: TaskEnvironment) -> bool:
    """Whether a file's diff changes a binary file, or a test that the agent was not shown."""
    if re.search(r"(?m)^(Binary files .* differ|GIT binary patch)$", file_diff):
        return True
    paths = set(re.findall(r"(?m)^(?:--- a|\+\+\+ b)/([^\t\r\n]+)", file_diff))
    withheld = (
        environment.checkout.test_paths - environment.checkout.files.keys() if environment.checkout else frozenset()
    )
    return bool(paths) and paths <= withheld
