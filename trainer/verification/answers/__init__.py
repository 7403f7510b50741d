"""Checks a reply to a question: finds its one final answer, and compares that with the right one by meaning."""

import json
import os
import re
import select
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

from rankwise.errors import SandboxError
from trainer.tasks.boxed import boxes_in
from trainer.verification import TestRun
from trainer.verification.answers.finding import final_answer
from trainer.verification.answers.notation import DECIMAL, normalised
from trainer.verification.answers.units import value_and_unit

COMPARE_SECONDS = 3.0  # Of processor time, so that a busy machine fails no right answer.
WAIT_SECONDS = 120
MAX_ANSWER_CHARS = 1000

_TOLERANCES = re.compile(rf" \(within ({DECIMAL}(?:, ?{DECIMAL})*)\)$")
_PLAIN_NUMBER = re.compile(r"-?(?:\d{1,12}|\d{1,6}\.\d{1,6})")


def check_answer(reply: str, right: str) -> TestRun:
    """Takes bounded time, whatever the reply. `right` may end in a tolerance: "4.2 (within 0.1)"."""
    right, tolerances = _value_and_tolerances(right)
    if not (given := final_answer(reply, right)):
        return TestRun(passed=False, output="no final answer found")
    if given == right:
        passed = True
    elif len(given) > MAX_ANSWER_CHARS:
        return TestRun(passed=False, output=f"the answer is longer than {MAX_ANSWER_CHARS:,} characters")
    elif not tolerances and _PLAIN_NUMBER.fullmatch(given) and _PLAIN_NUMBER.fullmatch(right):
        passed = Decimal(given) == Decimal(right)
    elif (is_same := _COMPARER.compare(given, right, tolerances)) is None:
        return TestRun(passed=False, output=f"the answer {given} takes too long to work out")
    else:
        passed = is_same
    return TestRun(passed, f"the answer {given} is {'right' if passed else 'wrong'}")


def reference_reply(answer: str) -> str:
    """A reply that gives this answer."""
    return rf"\boxed{{{_value_and_tolerances(answer)[0]}}}"


def why_ambiguous(answer: str) -> str:
    """Says how an answer can be read in two ways, and how to write it. Empty when it is clear."""
    written = _value_and_tolerances(answer)[0]
    number = value_and_unit(normalised(written[:MAX_ANSWER_CHARS]))[0]
    if re.fullmatch(r"-?\d+,\d+", number):
        fix = f"{number.replace(',', '.')} for a decimal, or {number.replace(',', ', ')} for two answers"
    elif re.fullmatch(r"-?[1-9]\d{0,2}\.\d\d0", number):  # A decimal has no need of the last zero.
        fix = f"{number.replace('.', '')} if the point marks thousands, or else {number.rstrip('0').rstrip('.')}"
    elif re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+(\.\d{3}|,\d+)", number):
        fix = f"{number.replace('.', '').replace(',', '.')} if it is one number"
    elif re.fullmatch(r"\(\d+\.\d+\)|\d+(\.\d+)?-", number):  # As accountants write a negative number.
        fix = f"-{number.strip('()-')} if it is negative, or else {number.strip('()-')}"
    else:
        return ""
    return f'The answer "{written}" is ambiguous. Write {fix}.'


def _value_and_tolerances(answer: str) -> tuple[str, list[str]]:
    value, *tolerances = _TOLERANCES.split(answer.strip())
    boxed = [box.content for box in boxes_in(value) if box.content]
    return boxed[-1] if boxed else value, tolerances[0].split(",") if tolerances else []


class _Comparer:
    """The process that compares: an answer such as 9^{9^{9^9}} can only be interrupted by ending it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def compare(self, given: str, right: str, tolerances: list[str]) -> bool | None:
        """None if it runs out of time or memory."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            return self._ask([given, right, tolerances], COMPARE_SECONDS)

    def _start(self) -> None:
        paths = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.comparison"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        )
        if not self._ask(["1/2", "0.5", []], WAIT_SECONDS):
            raise SandboxError("The process that compares answers does not start. Install Rankwise again.")

    def _ask(self, request: list[object], seconds: float) -> bool | None:
        process = self._process
        assert process and process.stdin and process.stdout  # noqa: PT018
        process.stdin.write(json.dumps([*request, seconds]).encode() + b"\n")
        if select.select([process.stdout], [], [], WAIT_SECONDS)[0] and (reply := process.stdout.read(1)):
            return reply == b"1"
        self._process = None
        process.kill()
        process.communicate()
        return None


_COMPARER = _Comparer()
