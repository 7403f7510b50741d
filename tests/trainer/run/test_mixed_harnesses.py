"""A whole run through the built-in agent and commands."""

import pytest

from tests.runs import bodies, curve
from trainer.run.attempt import run_attempt

ASKS_ONCE = """
import json, os, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": os.environ["RANKWISE_TASK"]}], "max_tokens": 4}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
address = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), headers))
"""
HARNESSES = [
    {"name": "built-in", "weight": 2},
    {"name": "crashing", "command": ["python", "-c", "import no_such_agent"]},
    {"name": "unseen", "command": ["python", "-c", ASKS_ONCE], "held_out": True},
]


@pytest.mark.slow
def test_a_run_splits_its_curves_and_names_the_harness_that_crashes(tmp_path, warm_run):
    sampling = {"groups_per_step": 6, "group_size": 2, "mixed_only": False}
    config = warm_run(steps=1, agent={"harnesses": HARNESSES}, sampling=sampling, evaluation={"tasks": 1, "samples": 2})
    run_attempt(config, tmp_path)

    drawn = {body.group.harness for body in bodies(tmp_path, "group") if body.use != "evaluation"}
    assert drawn == {"built-in", "crashing"}
    assert [curve(tmp_path, f"harness_broken/{name}") for name in sorted(drawn)] == [{1: 0}, {1: 1}]
    assert curve(tmp_path, "reward/mean") == curve(tmp_path, "harness_reward/built-in")
    assert curve(tmp_path, "harness_pass_rate/unseen") == {0: 0, 1: 0}
    assert curve(tmp_path, "eval/pass_rate") == curve(tmp_path, "harness_pass_rate/built-in") != {0: 0, 1: 0}
    lines = [body.message for body in bodies(tmp_path, "logged")]
    assert any("harness crashing are broken" in line and "no_such_agent" in line for line in lines)
