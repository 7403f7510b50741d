"""Reads spools, and runs scripts that log as a user's would."""

import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil

import rankwise
from rankwise.client.lines import Line, Opened
from rankwise.client.spool import streams_in


def opened(folder):
    return [Opened.model_validate_json(stream.read(0, 1)) for stream in streams_in(folder)]


def bodies(folder, kind=None):
    """Through the records, so that a line which a server could not read fails the test."""
    lines = [line for stream in streams_in(folder) for line in stream.path.read_bytes().splitlines()[1:]]
    return [body for line in lines if kind in (None, (body := Line.model_validate_json(line).body).type)]


def points(folder):
    return [(body.step, body.values) for body in bodies(folder, "measured")]


def ranked(patch=None):
    return rankwise.rank([rankwise.Candidate(1, patch), rankwise.Candidate(0), rankwise.Candidate(0)], "Fix it.")


def python(*arguments):
    """It returns only once nothing holds the script's output open."""
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


def script(source):
    return python("-c", "import os, sys, rankwise\n" + textwrap.dedent(source))


def senders(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if "rankwise.client.sender" in command and f"{folder}/" in command:
                found.append(process)
    return found


def kill_senders(folder):
    for process in senders(folder):
        with suppress(psutil.Error):
            process.kill()
