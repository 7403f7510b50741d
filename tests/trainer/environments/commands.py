"""Running single commands in a sandbox, and watching their processes from the host."""

import secrets
import time
from threading import Event

import psutil

from trainer.environments.sandbox import Command


def run_in(sandbox, folder, command, seconds=30):
    with sandbox.open(folder) as opened:
        return opened.run(Command(["sh", "-c", command], seconds, b"", sandbox.config.max_output_bytes, Event()))


def unique_sleep():
    """A command whose processes can be told from all others on the machine."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


def running(command):
    return sum(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
