import gzip
import shutil

import pytest

from rankwise.errors import InputError
from tests.harbor import write_task
from trainer.files import Source
from trainer.tasks import harbor, read_tasks
from trainer.tasks.formats.rankwise import dump_tasks
from trainer.tasks.reading import tasks_in

SETTINGS = """
[task]
name = "team/greet"
[agent]
timeout_sec = 50
user = "worker"
[verifier]
timeout_sec = 70
user = 0
env = {LEVEL = "${LEVEL:-3}"}
[environment]
workdir = "/srv"
memory_mb = 512
env = {MODE = "quick", API_KEY = "${API_KEY}"}
"""


def test_settings_are_read_and_nothing_is_taken_from_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "secret")
    monkeypatch.setenv("API_KEY", "secret")
    instruction = "\ufeff<!-- a canary string -->\r\n\r\n# Greet\r\nLike a canary.\r\n"
    [task] = read_tasks(write_task(tmp_path, {"task.toml": SETTINGS, "instruction.md": instruction})).tasks
    assert (task.id, task.statement) == ("team/greet", "# Greet\nLike a canary.")
    assert task.harbor.model_dump(exclude={"environment", "tests", "solution"}, exclude_defaults=True) == {
        "workdir": "/srv",
        "env": {"MODE": "quick"},
        "verifier_env": {"LEVEL": "3"},
        "user": "worker",
        "verifier_user": "0",
        "agent_seconds": 50,
        "test_seconds": 70,
        "memory_mb": 512,
    }


def test_the_older_schema_is_read(tmp_path):
    settings = 'version = "1.0"\n[environment]\nmemory = "1.5G"\nstorage = "10G"\nallow_internet = false\n'
    [task] = read_tasks(write_task(tmp_path / "old", {"task.toml": settings})).tasks
    assert (task.id, task.harbor.memory_mb, task.harbor.verifier_installs) == ("old", 1536, False)


def test_bytes_and_modes_survive_a_zip_archive_and_a_saved_file(tmp_path):
    data = {"rows.csv.gz": gzip.compress(b"a,b\n"), "nul.txt": b"a\0b", "dos.txt": b"\xef\xbb\xbfa\r\n", "run": b"ls"}
    folder = write_task(tmp_path / "set" / "one", {f"environment/{name}": content for name, content in data.items()})
    (folder / "environment" / "run").chmod(0o755)
    write_task(tmp_path / "set" / "two", {"tests/cases.jsonl": '{"question": "1 + 1", "answer": "2"}\n'})
    (tmp_path / "set" / "registry.json").write_text('{"name": "set"}')

    found = read_tasks(tmp_path / "set")
    assert (found.format, [task.id for task in found.tasks], found.problems) == ("Harbor", ["one", "two"], ())
    context = found.tasks[0].harbor.environment
    assert {name: context[name].data for name in data} == data
    assert [name for name, file in context.items() if file.executable] == ["run"]
    assert read_tasks(shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path / "set")) == found
    (saved := tmp_path / "saved.jsonl").write_text(dump_tasks(found.tasks))
    assert read_tasks(saved).tasks == found.tasks
    assert "\\u0000" not in saved.read_text()


def test_a_harbor_task_never_comes_straight_from_hugging_face(tmp_path):
    saved = dump_tasks(read_tasks(write_task(tmp_path)).tasks).encode()
    with pytest.raises(InputError, match="Download the file"):
        tasks_in([Source.of_bytes(saved, "hf:team/set/tasks.jsonl")], "hf:team/set")


def test_tasks_of_one_name_get_different_ids(tmp_path):
    for place in ("greet", "more/greet", "other/greet"):
        write_task(tmp_path / place)
    assert len({task.id for task in read_tasks(tmp_path).tasks}) == 3


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"task.toml": '[[steps]]\nname = "a"', "instruction.md": None}, "support: steps."),
        ({"environment/docker-compose.yaml": ""}, "support: Docker Compose."),
        ({"task.toml": '[environment]\ngpus = 1\n[[environment.mcp_servers]]\nname = "a"'}, "MCP servers, GPUs."),
        ({"task.toml": '[agent]\nnetwork_mode = "allowlist"'}, "a network"),
        ({"task.toml": '[environment]\nos = "Windows"'}, "Windows"),
        ({"task.toml": "[verifier.environment]"}, "a separate verifier container"),
        ({"task.toml": '[verifier.env]\nKEY = "${JUDGE_KEY}"'}, "the host's variable JUDGE_KEY"),
        ({"environment/Dockerfile": 'FROM a\nENTRYPOINT ["/serve"]'}, "an ENTRYPOINT"),
        ({"task.toml": "[agent"}, "task.toml cannot be read"),
        ({"task.toml": '[environment]\nmemory = "lots"'}, '"environment.memory": write a size'),
        ({"task.toml": '[agent]\nuser = "--privileged"'}, '"user"'),
        ({"instruction.md": " \n"}, "instruction.md is missing or empty"),
        ({"tests/test.sh": None}, "no tests/test.sh"),
        ({"environment/Dockerfile": None}, "neither environment/Dockerfile nor a docker_image"),
    ],
)
def test_a_task_is_refused_by_name_and_the_others_are_kept(tmp_path, changes, reason):
    write_task(tmp_path / "good")
    write_task(tmp_path / "bad", changes)
    found = read_tasks(tmp_path)
    assert ([task.id for task in found.tasks], [problem.task for problem in found.problems]) == (["good"], ["bad"])
    assert reason in found.problems[0].message


def test_links_and_large_tasks_are_refused_each_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(harbor, "MAX_TASK_BYTES", 2**20)
    (tmp_path / "private").write_text("secret")
    (write_task(tmp_path / "set" / "linked") / "environment" / "data").symlink_to(tmp_path / "private")
    write_task(tmp_path / "set" / "large", {"tests/data": bytes(2**20)})
    with pytest.raises(InputError, match=r"large: .* more than 1 MiB.*\nlinked: environment/data is a link"):
        read_tasks(tmp_path / "set")
