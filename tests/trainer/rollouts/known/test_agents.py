"""The real agents, from their makers' packages, through the real proxy. Only the policy's replies are scripted."""

import asyncio
import json
import os

import platformdirs
import pytest

from rankwise.errors import NotRunnableError
from tests.scripted import scripted_agent
from tests.tiny import CHAT_TEMPLATE, tiny_task, tiny_tokenizer
from trainer.config import BUILT_IN, KNOWN_HARNESSES, AgentConfig, HarnessConfig
from trainer.rollouts.harnesses.known import AGENTS, installed
from trainer.tasks.loading import SourcedTask

TOOL_TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|end|>\n{% endfor %}"
    "{{ '<|start|>assistant\n' if add_generation_prompt }}"
)
FIX, SUBMIT = "sed -i s/-/+/ calc.py", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
PATCH = """apply_patch <<'EOF' && python -c 'import calc; print("sum", calc.add(40, 2))'
*** Begin Patch
*** Update File: calc.py
@@
-    return a - b
+    return a + b
*** End Patch
EOF"""

needs_codex = pytest.mark.skipif("RANKWISE_TEST_CODEX" not in os.environ, reason="RANKWISE_TEST_CODEX is not set")


@pytest.fixture(autouse=True)
def kept_packages(monkeypatch):
    """Between test runs, since the agents are large."""
    monkeypatch.setenv("RANKWISE_HOME", str(platformdirs.user_cache_path("rankwise") / "test-agents"))


def fenced(command, language="mswea_bash_command"):
    return f"```{language}\n{command}\n```"


def called(name, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


def play(sandbox, harness, template, replies, task=None, **limits):
    """The rollout, and the text of the last prompt."""
    tokenizer = tiny_tokenizer(template)
    turns = [tokenizer.encode(f"{reply}<|end|>") for reply in replies]
    agent = scripted_agent(sandbox, turns, tokenizer, agent={"harnesses": [harness], **limits})
    item = SourcedTask(source="tests", task=task or tiny_task())

    async def make():
        try:
            return await agent.maker.make(item, 1, 0, 0, agent.config.agent.harnesses[0])
        finally:
            await agent.maker.proxy.aclose()

    (rollout,) = asyncio.run(make()).group.rollouts
    assert rollout.is_scored, rollout.test_output
    return rollout, tokenizer.decode(agent.sampler.requests[-1].prompt)


def changed_files(rollout):
    return [line.removeprefix("+++ b/") for line in rollout.patch.splitlines() if line.startswith("+++ ")]


def test_every_known_name_has_an_agent():
    assert {BUILT_IN, *AGENTS} == set(KNOWN_HARNESSES)


@pytest.mark.parametrize(
    ("harness", "max_tokens", "has_tools", "said"),
    [
        ({"name": "codex"}, 4096, True, "Raise it to 8192"),
        ({"name": "codex"}, 32768, False, "chat template has tools"),
        ({"name": "mini-swe-agent", "settings": ["timeout=5"]}, 4096, True, 'no setting "timeout"'),
    ],
)
def test_an_agent_that_could_not_work_is_refused(sandbox, harness, max_tokens, has_tools, said):
    with pytest.raises(NotRunnableError, match=said):
        installed(HarnessConfig(**harness), sandbox, AgentConfig(max_tokens=max_tokens), has_tools)


@pytest.mark.slow
def test_mini_swe_agent_solves_a_task_with_tool_calls_and_its_own_prompts(sandbox):
    # Files that it would load in place of its own, and a statement that looks like an option and a template.
    files = tiny_task().files | {"yaml.py": "raise SystemExit(3)\n", "mini.yaml": "agent: 1\n"}
    task = tiny_task(files=files, statement="--help {{ add }} in calc.py should return the sum.")
    replies = [called("bash", command=command) for command in (f"{FIX}; cat calc.py", SUBMIT)]
    rollout, prompt = play(sandbox, {"name": "mini-swe-agent"}, TOOL_TEMPLATE, replies, task, max_tokens=16384)
    assert (rollout.outcome, rollout.stop_reason, changed_files(rollout)) == ("passed", "submitted", ["calc.py"])
    assert f"Please solve this issue: {task.statement}" in prompt
    assert "return a + b" in rollout.turns[0].results[0].output
    assert not any(turn.fork for turn in rollout.turns)


@pytest.mark.slow
def test_mini_swe_agent_works_in_plain_text_in_a_small_context_until_its_turns_are_spent(sandbox):
    harness = {"name": "mini-swe-agent", "settings": ["agent.instance_template=[/INST] Do this: {{ task }}"]}
    replies = ["No command."] * 3 + [fenced("seq 9999", "bash"), fenced(FIX)]
    limits = {"max_tokens": 1024, "max_turns": len(replies), "max_output_chars": 40}
    rollout, prompt = play(sandbox, harness, CHAT_TEMPLATE, replies, **limits)
    assert (rollout.outcome, rollout.stop_reason, changed_files(rollout)) == ("passed", "turn_limit", ["calc.py"])
    assert "[/INST] Do this: Report 0" in prompt
    assert "characters cut]\n9996\n9997\n9998\n9999\nExit code 0." in prompt


@pytest.mark.slow
@needs_codex
def test_codex_solves_a_task_with_its_own_patches(sandbox):
    replies = [called("exec_command", cmd=PATCH, yield_time_ms=30000), "It adds now."]
    rollout, _ = play(sandbox, {"name": "codex"}, TOOL_TEMPLATE, replies, max_tokens=32768)
    assert (rollout.outcome, rollout.stop_reason, changed_files(rollout)) == ("passed", "submitted", ["calc.py"])
    assert "sum 42" in rollout.turns[0].results[0].output
    assert not any(turn.fork for turn in rollout.turns)


@pytest.mark.slow
@needs_codex
@pytest.mark.parametrize(("limit", "reason"), [("max_turns", "turn_limit"), ("max_turn_tokens", "token_limit")])
def test_codex_is_scored_at_a_limit(sandbox, limit, reason):
    replies = [called("exec_command", cmd=FIX), "and so on " * 100]
    limits = {"max_tokens": 32768, limit: 1 if limit == "max_turns" else 200}
    rollout, _ = play(sandbox, {"name": "codex"}, TOOL_TEMPLATE, replies, **limits)
    assert (rollout.outcome, rollout.stop_reason) == ("passed", reason)
