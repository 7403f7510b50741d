"""Records and events for tests to store."""

import json
import re

from asgiref.sync import async_to_sync

from dashboard.ingest import store_events
from dashboard.runs.models import Run
from rankwise.events import GroupFinished, Measured
from rankwise.records import (
    Assessment,
    Build,
    Finding,
    Group,
    Message,
    Outcome,
    Repo,
    Rollout,
    Scores,
    Task,
    Tokens,
    ToolCall,
    ToolResult,
    Turn,
    Verdict,
)
from rankwise.settings import CreditConfig
from trainer.credit import assign_credit
from trainer.records.events import Body, Event

TIDY = (
    "--- a/clamp.py\n+++ b/clamp.py\n@@ -1,2 +1,2 @@\n def clamp(x, high):\n-    return x\n+    return min(x, high)\n"
)
SLOPPY = TIDY + "--- /dev/null\n+++ b/notes.txt\n@@ -0,0 +1 @@\n+fixed it\n"
TOKENS = Tokens(
    ids=(5, 151_000, 7), spans=((1, 3),), logprobs=(-0.5, float("-inf")), entropies=(0.25, 2.0), texts=("<b>", " end")
)


def rollout(name: str, outcome: Outcome, patch: str, text: str = "plain") -> Rollout:
    result = ToolResult(call=ToolCall(name="run", arguments={"items": f"ls {text}"}), output=f"listed {text}", ok=True)
    return Rollout(
        id=name,
        seed=0,
        policy_version=0,
        prompt=(Message(role="user", content=text),),
        turns=(Turn(text=text, prose=text, results=(result,), tokens=2),),
        stop_reason="submitted",
        patch=patch,
        outcome=outcome,
        test_output=f"{outcome} {text}",
        tokens=TOKENS,
    )


def graded_group(step: int = 1, text: str = "plain") -> GroupFinished:
    """Sampled as A: failed, B: sloppy, C: tidy, D: tidy, E: broken."""
    rollouts = (
        rollout("0", "failed", text, text),
        rollout("1", "passed", SLOPPY, text),
        rollout("2", "passed", TIDY, text),
        rollout("3", "passed", TIDY, text),
        rollout("4", "broken", "", text),
    )
    group = Group(task=f"clamp {text}", source="demo", statement=f"Fix {text}", rollouts=rollouts)
    findings = (
        Finding(kind="stray_file", message=f"Leaves notes {text}", path="notes.txt", line=1),
        Finding(kind="repeated_call", message="Repeats a call", turn=1),
    )
    clean, faulty = Assessment(scores=Scores()), Assessment(scores=Scores(minimality=3), findings=findings)
    verdict = Verdict(
        grader="evidence", assessments={"1": faulty, "2": clean, "3": clean}, ranking=(("2", "3"), ("1",))
    )
    credit = assign_credit(group, verdict, CreditConfig())
    return GroupFinished(step=step, use="trained", group=group, verdict=verdict, credit=credit)


def reward(step: int, value: float) -> Measured:
    return Measured(step=step, values={"reward/mean": value})


def events(run: Run, *bodies: Body, seconds_apart: float = 1) -> list[Event]:
    """What the run's current attempt would log next."""
    return [
        Event(number=number, attempt=run.attempt, time=1.7e9 + number * seconds_apart, body=body)
        for number, body in enumerate(bodies, run.cursor + 1)
    ]


def report(run: Run, *bodies: Body) -> None:
    store_events(run.pk, run.attempt, events(run, *bodies), run.log_offset + len(bodies))
    run.refresh_from_db()


def mbpp_file(tasks: int = 2) -> bytes:
    rows = (
        {
            "task_id": number,
            "text": f"Write a function that adds {number}.",
            "code": f"def add(x):\n    return x + {number}\n",
            "test_setup_code": "",
            "test_list": [f"assert add(0) == {number}", f"assert add(1) == {number + 1}"],
        }
        for number in range(1, tasks + 1)
    )
    return "\n".join(map(json.dumps, rows)).encode()


def downloaded(response) -> bytes:
    async def read():
        return b"".join([chunk async for chunk in response.streaming_content])

    return async_to_sync(read)()


def planted_task(number: int, git: str = "https://github.com/acme/calc") -> Task:
    repo = Repo(
        git=git,
        commit="5f3a" * 10,
        build=Build(tool="uv"),
        setup_patch="--- a/calc.py\n+++ b/calc.py\n@@ -2 +2 @@\n-    return a + b\n+    return a - b\n",
        test_command="pytest tests/test_calc.py",
        fail_to_pass=["tests/test_calc.py::test_add"],
        pass_to_pass=[f"tests/test_calc.py::test_halving_rounds_towards_the_even_neighbour[{n}]" for n in range(5)],
    )
    return Task(id=f"calc-{number}", statement=f"add(1, {number}) is wrong.", repo=repo, packages=["pytest==8.3.4"])


def words(response) -> str:
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def ids_of(group) -> dict[str, int]:
    """Its rollouts' ids, by letter."""
    return dict(group.rollouts.values_list("label", "pk"))
