import os
import re
import resource
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import landlockpy
import pytest

from rankwise.errors import SandboxError
from tests.trainer.environments.commands import run_in
from trainer.config import SandboxConfig
from trainer.environments.sandbox import CommandResult, open_sandbox


@pytest.fixture
def sandbox(each_sandbox):
    return each_sandbox


@pytest.fixture
def shell(sandbox, tmp_path):
    (tmp_path / "repo").mkdir()
    return lambda command, sandbox=sandbox: run_in(sandbox, tmp_path / "repo", command)


def test_both_streams_and_the_exit_code_come_back(shell):
    assert shell(r"echo out; printf 'err\377\0' >&2; exit 3") == CommandResult("out\nerr\ufffd\0", 3)


@pytest.mark.parametrize("name", ["python", "python3"])
def test_python_is_the_trainers_own_version(shell, name):
    assert shell(f"{name} -c 'import sys, decimal, zlib; print(sys.hexversion)'").output == f"{sys.hexversion}\n"


def test_localhost_has_an_address_under_bubblewrap(shell, each_kind):
    if each_kind == "landlock":
        pytest.skip("Landlock allows no socket")
    assert shell("""python -c 'import socket; print(socket.gethostbyname("localhost"))'""").output == "127.0.0.1\n"


def test_a_listener_on_the_host_cannot_be_reached(shell):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        result = shell(f'python -c "import socket; socket.create_connection({address})"')
        socket.create_connection(address).close()
    assert re.search("ConnectionRefusedError|PermissionError", result.output)


@pytest.mark.parametrize("abstract", [False, True])
def test_a_unix_socket_on_the_host_cannot_be_reached(shell, tmp_path, abstract):
    address = f"\0rankwise-test-{os.getpid()}" if abstract else str(tmp_path / "s")
    with socket.create_server(address, family=socket.AF_UNIX):
        result = shell(f'python -c "import socket; socket.socket(socket.AF_UNIX).connect({address!r})"')
    assert re.search("ConnectionRefusedError|FileNotFoundError|PermissionError", result.output)


def test_the_environment_is_not_inherited(shell, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    output = shell("env; cat /proc/[0-9]*/environ").output
    assert "PATH=" in output
    assert "hunter2" not in output


def test_the_data_folder_and_the_checkout_are_out_of_sight(shell, tmp_path, monkeypatch):
    secret = tmp_path / "data" / "secret"
    secret.parent.mkdir()
    secret.write_text("hunter2")
    monkeypatch.setenv("RANKWISE_HOME", str(secret.parent))
    sandbox = open_sandbox(SandboxConfig())
    for path in (secret, "../data/secret", f"/proc/1/root{secret}", __file__, pytest.__file__):
        assert re.fullmatch(
            "cat: .*(No such file or directory|Permission denied)\n", shell(f"cat {path}", sandbox).output
        )


@pytest.mark.parametrize("role", ["RANKWISE_HOME", "HOME", "named"])
def test_a_private_folder_among_the_shown_ones_is_covered(shell, monkeypatch, role):
    folder = Path(sysconfig.get_path("stdlib"), "wsgiref").resolve()
    assert shell(f"head -n 1 {folder}/util.py").exit_code == 0
    monkeypatch.setenv(role, str(folder))
    sandbox = open_sandbox(SandboxConfig(), private=[folder] if role == "named" else [])
    assert shell(f"head -n 1 {folder}/util.py", sandbox).exit_code == 1


def test_python_still_runs_when_it_lies_in_the_home_folder(shell, monkeypatch):
    monkeypatch.setenv("HOME", sys.base_prefix)
    assert shell("python -c 'print(1)'", open_sandbox(SandboxConfig())).output == "1\n"


def test_only_the_working_folder_and_scratch_are_writable(shell, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    before = outside.stat()
    shell(f"echo lost > {outside}; chmod 0 {outside}; touch -d @1 {outside}; truncate -s 0 {outside}; rm {outside}")
    assert (outside.read_text(), outside.stat().st_mode, outside.stat().st_mtime) == (
        "kept",
        before.st_mode,
        before.st_mtime,
    )
    assert shell(f"true >> {sysconfig.get_path('stdlib')}/os.py").exit_code
    assert shell("echo kept > file && echo lost > $TMPDIR/file").exit_code == 0
    assert (tmp_path / "repo" / "file").read_text() == "kept\n"
    assert shell("ls $TMPDIR/file").exit_code


def test_a_command_has_no_capabilities_and_cannot_touch_other_processes(shell):
    assert (
        "Permission denied" in shell("python -c \"import os; os.close(os.open('f', os.O_CREAT, 0)); open('f')\"").output
    )
    with subprocess.Popen(["sleep", "60"]) as other:
        seen = shell(f"kill -9 {other.pid}; prlimit --pid {other.pid} --nofile=3; cat /proc/{other.pid}/cmdline").output
        is_alive, limit = other.poll() is None, resource.prlimit(other.pid, resource.RLIMIT_NOFILE)
        other.kill()
    assert (is_alive, limit, "sleep" in seen) == (True, resource.getrlimit(resource.RLIMIT_NOFILE), False)


def test_the_trainers_packages_cannot_be_imported(shell):
    assert "ModuleNotFoundError" in shell("python -c 'import pip'").output


def test_threads_do_not_mix_their_commands(shell):
    with ThreadPoolExecutor(4) as pool:
        outputs = [result.output for result in pool.map(shell, [f"echo {number}" for number in range(12)])]
    assert outputs == [f"{number}\n" for number in range(12)]


def test_a_command_that_imitates_bubblewrap_is_no_fault_of_the_sandbox(shell):
    assert shell("echo 'bwrap: execvp: No such file' >&2; exit 1").exit_code == 1


def test_a_missing_working_folder_is_a_fault_of_the_sandbox(sandbox, tmp_path):
    with pytest.raises(SandboxError, match="did not start"):
        run_in(sandbox, tmp_path / "gone", "true")


@pytest.mark.skipif(not landlockpy.supported(), reason="the kernel has no Landlock")
def test_without_bubblewrap_landlock_takes_over_and_without_either_there_is_no_sandbox(monkeypatch, tmp_path):
    monkeypatch.setenv("RANKWISE_SANDBOX", "auto")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert open_sandbox(SandboxConfig()).name == "Landlock"
    monkeypatch.setattr("trainer.environments.sandbox.landlock.supported", lambda: False)
    with pytest.raises(SandboxError, match=r"bwrap is not on PATH\. Install.*no Landlock"):
        open_sandbox(SandboxConfig())


def test_a_bubblewrap_that_cannot_start_is_explained(monkeypatch, tmp_path):
    program = tmp_path / "bwrap"
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("RANKWISE_SANDBOX", "bubblewrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"No permissions to create new namespace.*user namespaces"):
        open_sandbox(SandboxConfig())


def test_a_command_has_a_user_name_without_the_hosts_accounts(shell):
    assert shell("python -c 'import getpass; print(getpass.getuser())'").output == "sandbox\n"
