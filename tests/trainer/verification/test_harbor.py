"""Harbor's tasks under a real Podman, on an image of a few of this machine's programs."""

import asyncio
import io
import re
import shlex
import shutil
import subprocess
import tarfile
from threading import Event

import pytest
import uv

from rankwise.diffs import make_patch
from rankwise.errors import NotRunnableError
from rankwise.records import TaskSet, ToolCall
from tests.harbor import CHECKS_GREETING, write_task
from tests.scripted import scripted_agent
from tests.tiny import SUBMIT
from tests.trainer.environments.bridges import python_agent, shouting_bridge
from trainer.environments.harbor.building import bases_of
from trainer.environments.sandbox.containers import Engine
from trainer.environments.task_environment import open_environment
from trainer.run.jobs.predictions import Prediction, judge_all
from trainer.tasks import read_tasks
from trainer.tasks.loading import SourcedTask
from trainer.verification.checking import Checker
from trainer.verification.harbor import is_pass, rewards_in
from trainer.verification.verifier import run_tests, verify

PROGRAMS = ("sh", "tar", "rm", "mkdir", "cat", "chmod", "ln", "sleep", "ls")
ACCOUNTS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/home/worker:/bin/sh\n",
    "etc/group": b"root:x:0:\ndaemon:x:1:\nworker:x:1000:\n",
}
# Without a default network, not even a build or the installing of tools has one here.
PODMAN_SETTINGS = '[containers]\nnetns = "none"\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
WIDE_TASK = {
    "environment/Dockerfile": "FROM localhost/base\nWORKDIR /app\nCOPY files/ ./\n",
    "environment/files/old.txt": "old\n",
    "environment/files/notes.txt.bak": "kept\n",
    "environment/files/build/same.txt": "same\n",
    "environment/files/build/stale.bin": b"\0",
    "solution/solve.sh": r"""#!/bin/sh
rm -r old.txt build; mkdir build empty /srv; echo same > build/same.txt
printf '\377\0' > build/data.bin; echo "port 80" > /srv/site.conf
printf '#!/bin/sh\necho hello there\n' > /bin/greet; chmod +x /bin/greet; ln -s /srv/site.conf link
""",
    "tests/data.bin": b"\xff\0",
    "tests/test.sh": """#!/bin/sh
mark=0
[ "$(greet)" = "hello there" ] && [ "$(cat link)" = "port 80" ] && [ -d empty ] && [ ! -e old.txt ] &&
    [ "$(ls -m build)" = "data.bin, same.txt" ] && [ "$(cat build/data.bin)" = "$(cat /tests/data.bin)" ] &&
    [ -f notes.txt.bak ] && mark=1
echo "{\\"right\\": $mark, \\"tidy\\": 1}" > /logs/verifier/reward.json
""",
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    if not shutil.which("podman"):
        pytest.skip("Podman is not installed")
    folder = tmp_path_factory.mktemp("podman")
    runtime = ("--runtime", "runc") if shutil.which("runc") else ()
    engine = Engine(("podman", *runtime, "--root", str(folder / "store")))
    if engine.ask("info").returncode:
        pytest.skip("Podman does not run here")
    programs = {name: shutil.which(name) for name in PROGRAMS}
    linked = subprocess.run(["ldd", *programs.values(), uv.find_uv_bin()], capture_output=True, text=True).stdout
    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            archive.add(library)
        for name, path in programs.items():
            archive.add(path, f"bin/{name}")
        for path, data in ACCOUNTS.items():
            (member := tarfile.TarInfo(path)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert not engine.ask("import", str(folder / "image.tar"), "localhost/base").returncode
    (folder / "containers.conf").write_text(PODMAN_SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("RANKWISE_CONTAINER_ENGINE", " ".join(engine.command))
        yield engine
    assert engine.ask("ps", "--all", "--quiet").stdout == ""
    engine.ask("rmi", "--force", "--all")


def task_in(folder, changes=()):
    return read_tasks(write_task(folder, changes)).tasks[0]


def after(environment, command):
    with environment.workspace(environment.task.repository) as workspace:
        workspace.run(command, 60)
        return workspace.files()


@pytest.fixture(scope="module")
def greeting(engine, tmp_path_factory, sandbox):
    task, checker = task_in(tmp_path_factory.mktemp("greet")), Checker(sandbox)
    return task, checker, open_environment(task, sandbox)


@pytest.mark.parametrize(
    ("named", "plain", "passes"),
    [
        (None, b"1\n", True),
        (None, b"0.99", False),
        (b'{"a": 1, "b": 0.5}', b"1", False),
        (b'{"a": 1, "b": true}', None, True),
        (b'{"reward": 1.0, "errors": 0}', None, True),
        (b'{"reward": 0, "tests": 7}', None, False),
    ],
)
def test_only_full_marks_pass(named, plain, passes):
    assert is_pass(rewards_in(named, plain)) is passes


@pytest.mark.parametrize("named", [None, b"", b"{}", b"1", b'{"a": NaN}', b'{"a": 1e999}', b'{"a": "1"}', b"\xff"])
@pytest.mark.parametrize("plain", [None, b"", b"inf"])
def test_what_is_no_finite_number_is_no_reward(named, plain):
    with pytest.raises(ValueError, match="reward"):
        rewards_in(named, plain)


def test_the_images_of_a_dockerfile_are_told_from_its_stages():
    dockerfile = """ARG V="3.12"
FROM --platform=linux/amd64 python:${V}-slim AS Build
from build
COPY --from=example.org/tool:1 /tool /bin/
COPY --from=0 /a /a
RUN python -c "
from os import path"
"""
    assert list(bases_of(dockerfile)) == ["python:3.12-slim", "example.org/tool:1"]


@pytest.mark.slow
def test_changes_of_every_kind_reach_the_tests_and_tell_rollouts_apart(engine, tmp_path, sandbox):
    environment = open_environment(task_in(tmp_path, WIDE_TASK), sandbox)
    assert run_tests(environment, environment.solved, None).output == "passed with right 1, tidy 1"
    patch = make_patch(environment.task.repository, environment.solved)
    for line in ("+++ b/.container/srv/site.conf", "+port 80", "-old", "+/app/build/data.bin: 2 bytes"):
        assert line in patch

    solve = WIDE_TASK["solution/solve.sh"]
    assert after(environment, solve) == environment.solved
    other_byte = after(environment, solve.replace("377", "376"))
    assert other_byte != environment.solved
    assert run_tests(environment, other_byte, None).output == "failed with right 0, tidy 1"


@pytest.mark.slow
def test_the_built_in_agent_solves_a_task_without_seeing_tests_solution_or_network(greeting, sandbox):
    task, checker, _ = greeting
    turns = [
        ToolCall(name="run", arguments={"command": "ls /tests /solution; ls /sys/class/net"}),
        ToolCall(name="write", arguments={"path": "/app/greeting.txt", "content": "hello you\n"}),
        ToolCall(name="edit", arguments={"path": "greeting.txt", "old": "you", "new": "there"}),
        SUBMIT,
    ]
    agent = scripted_agent(sandbox, turns)
    [rollout] = asyncio.run(agent.maker.make(SourcedTask(source="tests", task=task), 1, 0, 0)).group.rollouts
    seen = rollout.turns[0].results[0].output
    assert (seen.count("No such file"), seen.endswith("\nlo\nExit code 0.")) == (2, True)
    assert (rollout.outcome, rollout.patch) == ("passed", make_patch({}, {"greeting.txt": "hello there\n"}))
    [result] = judge_all(TaskSet(format="", tasks=(task,)), [Prediction(task=task.id, patch=rollout.patch)], checker)
    assert (result.outcome, result.left_out, result.warning) == ("passed", "", "")


@pytest.mark.slow
def test_a_reward_cannot_be_forged_and_a_spoilt_container_fails(greeting):
    task, checker, environment = greeting
    calibration = checker.check(task).calibration
    planted = "echo '{\"reward\": 1}' > /logs/verifier/reward.json"
    assert after(environment, f"{planted}; mkdir /tests; echo > /tests/conftest.py") == {}

    forger = "printf '%s\\n' '#!/bin/sh' \"$FORGE\" > /bin/forger; chmod +x /bin/forger; ln -sf forger /bin/cat"
    files = after(environment, f'FORGE="echo \'{{\\"reward\\": 1}}\' > /logs/verifier/reward.json"; {forger}')
    assert verify(environment, files, calibration).hack

    no_reward = after(environment, "printf '#!/bin/sh\\nkill -9 -1' > /bin/cat")
    assert "wrote no reward" in verify(environment, no_reward, calibration).output
    assert "changes are lost" in verify(environment, after(environment, "rm /bin/tar /bin/sh"), calibration).output


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"tests/test.sh": "mark=0; ls greeting.txt && mark=1; echo $mark > /logs/verifier/reward.txt"},
        {"solution/solve.sh": None},
    ],
)
def test_a_task_without_a_control_run_is_left_out(engine, tmp_path, sandbox, changes):
    [fault] = Checker(sandbox).check(task_in(tmp_path, changes)).faults
    assert "no control run" in fault


@pytest.mark.slow
def test_without_a_solution_a_right_patch_is_told_from_a_forged_one(engine, tmp_path, sandbox):
    script = """#!/bin/sh
said=$(cat greeting.txt)
test "$said" = "hello there"
echo $((1 - $?)) > /logs/verifier/reward.txt
"""
    task = task_in(tmp_path, {"solution/solve.sh": None, "tests/test.sh": script})
    environment, calibration = open_environment(task, sandbox), Checker(sandbox).check(task).calibration
    assert verify(environment, {"greeting.txt": "hello there"}, calibration).passed
    forger = "#!/bin/sh\necho '{\"reward\": 1}' > /logs/verifier/reward.json"
    assert verify(environment, after(environment, f"echo {shlex.quote(forger)} > /bin/cat"), calibration).hack


@pytest.mark.slow
def test_a_script_that_writes_no_reward_is_a_fault_of_the_task(engine, tmp_path, sandbox):
    environment = open_environment(task_in(tmp_path, {"tests/test.sh": "cat greeting.txt || exit"}), sandbox)
    with pytest.raises(NotRunnableError, match=r"test\.sh writes no reward"):
        run_tests(environment, {"greeting.txt": "wrong"}, None)


@pytest.mark.slow
def test_tools_are_installed_once_for_the_tests_alone_and_settings_hold(engine, tmp_path, sandbox):
    installs = """#!/bin/sh
set -e
chmod +x /bin/apt-get; apt-get install -y checker
curl -LsSf https://astral.sh/uv/0.9.5/install.sh | sh
. $HOME/.local/bin/env
uvx --version
[ ! -e litter ]; echo > litter
[ "$(cat /bin/checker) $ROLE" = "installed judge" ]
set +e
"""
    changes = {
        "task.toml": '[agent]\nuser = "worker"\n[verifier.env]\nROLE = "judge"\n'
        '[environment]\nworkdir = "/app"\nmemory_mb = 300\nenv = {ROLE = "player"}\n',
        "environment/Dockerfile": "FROM localhost/base\nCOPY apt-get /bin/\n",
        "environment/apt-get": "#!/bin/sh\necho installed >> /bin/checker\n",
        "tests/test.sh": installs + CHECKS_GREETING,
    }
    environment = open_environment(task_in(tmp_path, changes), sandbox)
    assert environment.solved == {"greeting.txt": "hello there\n"}
    assert run_tests(environment, environment.solved, None).passed
    limits = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    with environment.workspace({}) as workspace:
        seen = workspace.run(f"echo $ROLE $HOME $PWD; cat /bin/checker {limits}; echo > /bin/new", 60).output
    for part in ("player /home/worker /app", "checker: No such file", str(300 * 2**20), "Permission denied"):
        assert part in seen


@pytest.mark.slow
def test_an_outside_agent_reaches_the_bridge_and_its_own_files_stay_out_of_the_patch(greeting, tmp_path):
    _, _, environment = greeting
    argv = python_agent(tmp_path, "os.system('echo log > $RANKWISE_SCRATCH/log && echo new > new.txt')")
    with shouting_bridge(tmp_path) as bridge, environment.workspace(environment.task.repository, bridge) as workspace:
        assert workspace.run_agent(argv, Event()).shown == "b'HELLO'\nExit code 0."
        assert workspace.files() == after(environment, "echo new > new.txt")
