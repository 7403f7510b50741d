"""MiMo's software tasks: an image with the repository in it, and a command whose success decides."""

from rankwise.records import Repo, Task
from trainer.files import Row

FORMAT = "mimo"
KEYS = frozenset({"instance_id", "docker_image", "cwd", "problem_statement", "test_command", "verifier_timeout_sec"})


def read_task(row: Row) -> Task:
    given = {"cwd": row.text("cwd", ""), "test_seconds": row.number("verifier_timeout_sec")}
    repo = Repo.model_validate(
        {
            "image": row.text("docker_image"),
            "test_patch": row.fields.get("test_patch") or "",
            "test_command": row.text("test_command"),
            **{name: value for name, value in given.items() if value},
        }
    )
    return Task(id=row.identifier("instance_id"), statement=row.text("problem_statement"), repo=repo)
