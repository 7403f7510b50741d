import subprocess
import sys

import pytest

from tests.trainer.environments.commands import run_in, running, unique_sleep, wait_until
from trainer.config import SandboxConfig
from trainer.environments.sandbox import CommandResult, open_sandbox
from trainer.environments.sandbox.watchdog import MAX_FILE_BYTES


@pytest.fixture(scope="module")
def small_sandbox(each_kind):
    return open_sandbox(SandboxConfig(memory_mb=64, max_processes=8, max_output_bytes=256))


@pytest.fixture
def shell(small_sandbox, tmp_path):
    return lambda command, seconds=30: run_in(small_sandbox, tmp_path, command, seconds)


@pytest.fixture
def sleep():
    return unique_sleep()


def test_time_ends_a_command_that_ignores_signals_and_closes_its_output(shell, sleep):
    result = shell(f"trap '' TERM INT HUP; echo begun; exec >&- 2>&-; setsid {sleep} & {sleep}", seconds=0.5)
    assert result == CommandResult("begun\n", 137, "time")
    assert not running(sleep)


def test_a_daemon_does_not_outlive_its_command(shell, sleep):
    assert shell(f"setsid {sleep} & sleep 0.1") == CommandResult("", 0)
    assert not running(sleep)


def test_nothing_outlives_the_calling_process(each_kind, tmp_path, sleep):
    script = (
        "from trainer.environments.sandbox import open_sandbox; from trainer.config import SandboxConfig\n"
        "from tests.trainer.environments.commands import run_in\n"
        f"run_in(open_sandbox(SandboxConfig()), {str(tmp_path)!r}, 'setsid {sleep} & {sleep}', 600)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as caller:
        started = wait_until(lambda: running(sleep) == 2)
        caller.kill()
    assert started
    assert wait_until(lambda: not running(sleep))


def test_endless_output_is_cut_and_ends_the_command(shell):
    result = shell("yes")
    assert (result.output, result.limit) == ("y\n" * 128, "output")


def test_too_many_processes_end_the_command(shell, sleep):
    assert shell(f"for i in $(seq 12); do {sleep} & done; wait").limit == "processes"
    assert not running(sleep)


def test_processes_that_come_and_go_do_not_add_up(shell):
    assert shell("for i in $(seq 20); do (sleep 0.001 &); sleep 0.01; done") == CommandResult("", 0)


def test_one_process_cannot_take_more_than_the_memory_limit(shell):
    assert "MemoryError" in shell("python -c 'bytearray(100 * 2**20)'").output


def test_the_memory_of_all_processes_counts_together(shell):
    hold = "python -c 'import time; data = b\"x\" * 30 * 2**20; time.sleep(60)'"
    assert shell(f"{hold} & {hold} & {hold}").limit == "memory"


def test_scratch_files_count_as_memory(shell):
    assert shell("for f in $TMPDIR/a $TMPDIR/b; do head -c 40M /dev/zero > $f; done; sleep 60").limit == "memory"


def test_a_file_cannot_grow_past_its_limit(shell, tmp_path):
    assert shell(f"truncate -s {MAX_FILE_BYTES} big").exit_code == 0
    assert shell("ulimit -f unlimited; echo more >> big").exit_code
    assert (tmp_path / "big").stat().st_size == MAX_FILE_BYTES


def test_numerical_libraries_keep_to_one_thread_however_many_cores_there_are(shell):
    assert shell("echo $OPENBLAS_NUM_THREADS $OMP_NUM_THREADS $MKL_NUM_THREADS").output == "1 1 1\n"
