"""What an outside agent is told: its task, and how to call the policy."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rankwise.records import ANSWER_FILE, Task
from trainer.files.disk import scratch_folder
from trainer.rollouts.harnesses.protocol import ANTHROPIC_BASE_URL, OPENAI_BASE_URL, AgentProgram

MAX_VARIABLE_BYTES = 100_000  # The kernel starts no program with a variable or an argument of 128 KiB.


@dataclass(frozen=True)
class Briefing:
    folder: Path  # For the sandbox to show.
    argv: tuple[str, ...]


@contextmanager
def briefing_for(program: AgentProgram, task: Task, key: str) -> Iterator[Briefing]:
    """The variables go in a file, since every user of the machine can read a process's arguments."""
    with scratch_folder() as private:
        folder = private / "task"
        statement_file, variables_file = folder / "statement.md", folder / "variables.sh"
        statement = statement_of(task).replace("\0", "\ufffd").encode(errors="replace")
        variables = {
            "RANKWISE_TASK": _fitted(statement, statement_file),
            "RANKWISE_TASK_FILE": str(statement_file),
            "OPENAI_BASE_URL": OPENAI_BASE_URL,
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": ANTHROPIC_BASE_URL,
            "ANTHROPIC_API_KEY": key,
            **program.variables,
        }
        script = 'export RANKWISE_SCRATCH="${RANKWISE_SCRATCH:-$HOME}"\n'
        script += "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        folder.mkdir()
        statement_file.write_bytes(statement)
        variables_file.write_bytes(script.encode(errors="replace"))
        for path in (folder, statement_file, variables_file):
            path.chmod(0o755)  # An image's agent may be another user. `private` keeps the host's users out.
        yield Briefing(folder, ("/bin/sh", "-c", '. "$0" && exec "$@"', str(variables_file), *program.argv))


def statement_of(task: Task) -> str:
    if task.answer is not None:
        return f"{task.statement}\n\nPut your final answer in \\boxed{{}}, in {ANSWER_FILE} or in your last reply."
    if task.target and task.target not in task.statement:
        return f"{task.statement}\n\nThe file to {'change' if task.files.get(task.target) else 'write'}: {task.target}"
    return task.statement


def _fitted(statement: bytes, file: Path) -> str:
    if len(statement) <= MAX_VARIABLE_BYTES:
        return statement.decode()
    start = statement[:MAX_VARIABLE_BYTES].decode(errors="ignore")
    return f"{start}\n\n[The task goes on. Read all of it in the file that $RANKWISE_TASK_FILE names, {file}]"
