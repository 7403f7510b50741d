"""Writes task folders in Harbor's format."""

CHECKS_GREETING = """#!/bin/sh
if [ "$(cat /app/greeting.txt)" = "hello there" ]; then mark=1; else mark=0; fi
echo $mark > /logs/verifier/reward.txt
"""
FILES = {
    "instruction.md": "Greet in /app/greeting.txt.\n",
    "task.toml": 'schema_version = "1.4"\n',
    "environment/Dockerfile": "FROM localhost/base\nWORKDIR /app\n",
    "tests/test.sh": CHECKS_GREETING,
    "solution/solve.sh": "#!/bin/sh\necho hello there > greeting.txt\n",
}


def write_task(folder, changes=()):
    """A file that is changed to None is left out."""
    for path, content in (FILES | dict(changes)).items():
        if content is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
