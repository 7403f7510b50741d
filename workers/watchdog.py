"""`watchdog.py COMMAND...` runs a command whose descendants outlive neither it nor the process that asked for it.

Standard input is the lifeline. It closes when the owner lets go or dies, even by SIGKILL, and then the whole tree is
killed. SIGTERM is passed on to the command. The exit status is the command's, or 128 plus the signal that ended it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1)  # Orphans become our children, whichever session they moved to.
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    )
    signal.signal(signal.SIGTERM, lambda number, _: _send(child.pid, number))
    threading.Thread(target=_kill_when_released, args=[child.pid], daemon=True).start()

    pid = status = 0
    while pid != child.pid:
        pid, status = os.wait()
    _kill_descendants()
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _kill_when_released(pid: int) -> None:
    os.read(sys.stdin.fileno(), 1)
    _send(pid, signal.SIGKILL)


def _kill_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            for descendant in psutil.Process().children(recursive=True):
                _send(descendant.pid, signal.SIGKILL)
            os.wait()


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
