import signal
import subprocess
import sys

import psutil
import pytest

from tests.workers.harness import alive, eventually
from workers.child import Child
from workers.errors import ServiceError

# The sleeper loses its parent and leaves the session, as a daemon does.
WITH_DAEMON = "(setsid sh -c 'echo $$; exec sleep 600' &); exec sleep 600"


def daemon_in(log) -> psutil.Process:
    return psutil.Process(int(eventually(lambda: log.exists() and log.read_text())))


def test_stopping_ends_descendants_that_left_the_process_group(tmp_path):
    with Child("It", ["sh", "-c", WITH_DAEMON], tmp_path / "log") as child:
        daemon = daemon_in(child.log)
    assert child.status == 128 + signal.SIGTERM
    assert not alive([daemon])


def test_a_command_that_exits_takes_its_descendants_along(tmp_path):
    with Child("It", ["sh", "-c", "sleep 600 & echo $!; exit 3"], tmp_path / "log") as child:
        assert child.wait(60)
        assert child.status == 3
        assert not psutil.pid_exists(int(child.tail()))


def test_a_command_that_ignores_sigterm_is_killed_after_the_grace(tmp_path):
    with Child("It", ["sh", "-c", "trap '' TERM; echo deaf; sleep 600"], tmp_path / "log", grace=0.1) as child:
        eventually(child.tail)
    assert child.status == 128 + signal.SIGKILL


def test_nothing_outlives_an_owner_that_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from workers.child import Child\n"
        "Child('It', ['sh', '-c', sys.argv[1]], pathlib.Path(sys.argv[2])).wait(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script, WITH_DAEMON, tmp_path / "log"]) as owner:
        daemon = daemon_in(tmp_path / "log")
        tree = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert daemon in tree
    eventually(lambda: not alive(tree))


def test_a_failure_shows_the_output_of_this_start_only(tmp_path):
    (tmp_path / "log").write_text("an old complaint\n")
    with (
        Child("The server", ["sh", "-c", "echo no disk >&2; exit 1"], tmp_path / "log") as child,
        pytest.raises(ServiceError, match=r"The server stopped unexpectedly, with status 1\..* ends:\nno disk$"),
    ):
        child.wait_until(lambda: False)
