"""OpenAI's Codex CLI (Apache 2.0), unmodified, through the Responses API. OpenAI's wheel of it needs no Node."""

import json

from rankwise.errors import NotRunnableError
from trainer.config import KNOWN_HARNESSES, HarnessConfig
from trainer.rollouts.harnesses.known.conditions import Conditions
from trainer.rollouts.harnesses.known.python import environment_of, modules_of
from trainer.rollouts.harnesses.protocol import OPENAI_BASE_URL, AgentProgram

PACKAGES = ("openai-codex-cli-bin==0.173.0",)

_CHARS_PER_TOKEN = 4  # Its own estimate.
_SETTINGS = {
    "model": "policy",
    "model_provider": "rankwise",
    "model_providers.rankwise.name": "Rankwise",
    "model_providers.rankwise.base_url": OPENAI_BASE_URL,
    "model_providers.rankwise.env_key": "OPENAI_API_KEY",
    "model_providers.rankwise.request_max_retries": 0,
    "model_providers.rankwise.stream_max_retries": 0,
    "features.unbounded_connection_retries": False,
    # Whatever would contact its makers.
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    "features.apps": False,
    "features.plugins": False,
    "feedback.enabled": False,
    "otel.metrics_exporter": "none",
    # Tools and instructions that need a network, a person or eyes. With its sub-agents, they double the prompt.
    "agents.enabled": False,
    "features.goals": False,
    "features.view_image": False,
    "include_permissions_instructions": False,
    "skills.bundled.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
    # A login shell would drop the task's Python from PATH.
    "allow_login_shell": False,
    "features.shell_snapshot": False,
}
# It runs in our sandbox, in place of its own. Without --strict-config, it would ignore a misspelt setting.
_OPTIONS = ("--dangerously-bypass-approvals-and-sandbox", "--strict-config", "--skip-git-repo-check", "--ephemeral")
# It puts apply_patch on PATH only if its home lies outside TMPDIR.
_START = """
export CODEX_HOME="$RANKWISE_SCRATCH/codex" TMPDIR="$RANKWISE_SCRATCH/tmp"
mkdir -p "$CODEX_HOME" "$TMPDIR" && exec "$@" - < "$RANKWISE_TASK_FILE"
"""


def program(harness: HarnessConfig, conditions: Conditions) -> AgentProgram:
    limits = conditions.limits
    if not conditions.has_tools:
        raise NotRunnableError(
            "Codex works only through tool calls. Choose a model whose chat template has tools, and leave "
            'agent.tool_syntax at "auto".'
        )
    if limits.max_tokens < (least := KNOWN_HARNESSES["codex"].least_tokens):
        raise NotRunnableError(
            f"Codex's own instructions take about 5,000 tokens, and agent.max_tokens is {limits.max_tokens}. "
            f"Raise it to {least} or more."
        )
    package = modules_of(environment_of(PACKAGES)) / "codex_cli_bin"
    settings = _SETTINGS | {
        "model_context_window": limits.max_tokens,
        "model_providers.rankwise.stream_idle_timeout_ms": conditions.reply_seconds * 1000,
        "tool_output_token_limit": limits.max_output_chars // _CHARS_PER_TOKEN,
    }
    configs = [*(f"{key}={json.dumps(value)}" for key, value in settings.items()), *harness.settings]
    argv = (str(package / "bin" / "codex"), "exec", *_OPTIONS, *(f"--config={one}" for one in configs))
    return AgentProgram(("sh", "-c", _START, "sh", *argv), {"TOKIO_WORKER_THREADS": "2"}, (package,))
