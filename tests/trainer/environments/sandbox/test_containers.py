"""A workspace's container, with a real Podman and an image of a few of this machine's programs."""

import re
import shutil
import socket
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from rankwise.errors import SandboxError
from tests.trainer.environments.bridges import python_agent, run_agent, shouting_bridge
from tests.trainer.environments.commands import running, unique_sleep, wait_until
from trainer.config import SandboxConfig
from trainer.environments.sandbox import CommandResult
from trainer.environments.sandbox.containers import Engine, ImageSandbox
from trainer.environments.workspace import Workspace

pytestmark = pytest.mark.skipif(not shutil.which("podman"), reason="Podman is not installed")

CONFIG = SandboxConfig(memory_mb=64, max_processes=16, max_output_bytes=1000)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """With a store of its own, and the settings that Podman needs where cgroups are not ours."""
    folder = tmp_path_factory.mktemp("podman")
    runtime = ("--runtime", "runc") if shutil.which("runc") else ()
    engine = Engine(("podman", *runtime, "--root", str(folder / "store")))
    if engine.ask("info").returncode:
        pytest.skip("Podman does not run here")
    programs = {name: shutil.which(name) for name in ("sh", "sleep", "cat", "head", "setsid")}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            archive.add(library)
        for name, path in programs.items():
            archive.add(path, f"bin/{name}")
    assert not engine.ask("import", str(folder / "image.tar"), "localhost/small").returncode
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKWISE_CONTAINER_ARGS", "--ulimit nofile=1024:1024 --ulimit nproc=4096:4096")
        yield ImageSandbox(engine, "localhost/small", "/testbed", CONFIG)
    engine.ask("rmi", "--force", "localhost/small")


def containers(image):
    return image.engine.ask("ps", "--all", "--quiet").stdout.split()


@pytest.fixture
def workspace(image):
    with Workspace({"a.txt": "one\n"}, image) as workspace:
        yield workspace
    assert containers(image) == []


def test_one_container_starts_with_the_first_command_and_serves_the_rest(image, workspace):
    assert containers(image) == []
    sleep = unique_sleep()
    first = workspace.run(f"cat a.txt; echo two >&2; echo kept > /tmp/b; setsid {sleep} & sleep 0.1; exit 3", 60)
    assert (first, running(sleep)) == (CommandResult("one\ntwo\n", 3), 0)
    [container] = containers(image)
    workspace.write("a.txt", "new\n")
    assert workspace.execute(["cat", "a.txt", "/tmp/b", "-"], 60, stdin=b"input").output == "new\nkept\ninput"
    assert containers(image) == [container]


@pytest.mark.slow
def test_a_command_has_no_network_no_privileges_and_no_hold_on_process_1(workspace):
    output = workspace.run("cat /proc/net/dev", 60).output
    assert re.findall(r"(\w+):", output) == ["lo"]
    status = workspace.execute(["cat", "/proc/self/status"], 60, output_bytes=10_000).output
    assert re.search(r"CapEff:\s0+\n.*NoNewPrivs:\s1", status, re.DOTALL)
    assert "Read-only file system" in workspace.run("echo > /bin/new", 60).output
    assert workspace.run("echo > /proc/1/fd/1; cat /proc/1/mem", 60).output.count("Permission denied") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "seconds", "limit"),
    [
        ("trap '' TERM; SLEEP", 1, "time"),
        ("while :; do echo more; done", 60, "output"),
        ("while :; do SLEEP & done", 60, None),  # The shell gives up once it cannot fork.
        ("kill -9 $PPID", 60, None),
    ],
)
def test_a_command_that_is_stopped_leaves_no_process_and_the_next_one_works(workspace, command, seconds, limit):
    sleep = unique_sleep()
    result = workspace.run(f"echo kept > /tmp/b; setsid {sleep} & {command.replace('SLEEP', sleep)}", seconds)
    assert (result.limit, bool(result.exit_code), running(sleep)) == (limit, True, 0)
    assert workspace.run("cat /tmp/b", 60) == CommandResult("kept\n", 0)


@pytest.mark.slow
def test_orphans_that_have_ended_do_not_count_as_processes(workspace):
    command = f"i=0; while [ $((i += 1)) -lt {3 * CONFIG.max_processes} ]; do (sleep 0 &); sleep 0.05; done"
    assert workspace.run(command, 60) == CommandResult("", 0)


@pytest.mark.slow
def test_scratch_files_that_fill_the_memory_fail_the_command_and_not_the_sandbox(workspace):
    assert workspace.run("for f in a b c; do head -c 40M /dev/zero > /tmp/$f || exit; done", 60).exit_code
    workspace.run("cat a.txt", 60)  # It may run out of memory too, but it must not raise SandboxError.


@pytest.mark.slow
def test_a_container_that_is_gone_is_replaced(image, workspace):
    workspace.run("echo two > a.txt", 60)
    image.engine.ask("kill", *containers(image))
    assert workspace.run("cat a.txt", 60) == CommandResult("two\n", 0)


@pytest.mark.slow
def test_an_engine_that_is_killed_during_a_command_is_a_fault_of_the_sandbox(workspace):
    sleep = unique_sleep()
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(workspace.run, sleep, 120)
        assert wait_until(lambda: running(sleep))
        [client] = [child for child in psutil.Process().children() if "localhost/small" in child.cmdline()]
        client.kill()
        with pytest.raises(SandboxError, match="ended from outside"):
            command.result()


@pytest.mark.slow
def test_a_container_that_cannot_start_is_a_fault_of_the_sandbox(image):
    with pytest.raises(SandboxError, match="did not start"), Workspace({}, replace(image, image="none")) as workspace:
        workspace.run("true", 60)


@pytest.mark.slow
@pytest.mark.parametrize("with_clients", [False, True], ids=["alone", "with its children"])
def test_the_container_ends_when_the_trainer_is_killed(image, tmp_path, with_clients):
    sleep = unique_sleep()
    script = (
        "from pathlib import Path\nfrom trainer.config import SandboxConfig\n"
        "from trainer.environments.sandbox.containers import Engine, ImageSandbox\n"
        "from tests.trainer.environments.commands import run_in\n"
        f"run_in({image!r}, Path({str(tmp_path)!r}), 'setsid {sleep} & {sleep}', 600)"
    )
    with psutil.Popen([sys.executable, "-c", script]) as trainer:
        has_started = wait_until(lambda: running(sleep) == 2)
        for process in [trainer, *(trainer.children() if with_clients else [])]:
            process.kill()
    assert has_started
    assert wait_until(lambda: not running(sleep) and not containers(image))


@pytest.mark.slow
def test_an_agent_in_an_image_without_python_reaches_the_bridge_and_nothing_else(image, tmp_path):
    with shouting_bridge(tmp_path) as bridge, socket.create_server(("127.0.0.1", 0)) as other:
        code = f"""
import glob
print(sys.prefix == {str(tmp_path)!r}, glob.glob(os.path.dirname(os.__file__) + "/*-packages/*"))
print(socket.socket().connect_ex({other.getsockname()}) != 0, os.path.exists({str(bridge.socket.parent)!r}))
os.system("cat /dev/null && echo 2>/dev/null >{tmp_path}/new || echo read-only")
"""
        result = run_agent(Workspace({}, image.with_bridge(bridge)), *python_agent(tmp_path, code))
    assert result == CommandResult("b'HELLO'\nTrue []\nTrue False\nread-only\n", 0)
    assert containers(image) == []
