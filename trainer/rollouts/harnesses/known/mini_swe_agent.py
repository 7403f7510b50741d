"""mini-swe-agent (MIT), unmodified, through chat completions. Its one tool is a shell."""

import json
import math

from pydantic import JsonValue

from rankwise.errors import NotRunnableError
from trainer.config import HarnessConfig
from trainer.environments.packages.names import name_of
from trainer.rollouts.harnesses.known.conditions import Conditions
from trainer.rollouts.harnesses.known.python import environment_of, launcher_of, modules_of
from trainer.rollouts.harnesses.protocol import AgentProgram

PACKAGES = ("mini-swe-agent==2.4.6", "litellm==1.115.1", "openai==3.76.1")
CONTEXT_FOR_OWN_PROMPTS = 3072  # They take about 1,000 tokens.
CONTEXT_FOR_OWN_OUTPUTS = 16384  # It shows up to 10,000 characters of each command's output.

_UNUSED = ("datasets", "textual")  # For its benchmark runner and its viewer.
_SECTIONS = ("agent.", "environment.", "model.")
_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # It reads no .env file.
    "MSWEA_CONFIGURED": "true",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # It would ask again for minutes after the proxy has refused.
    "MSWEA_SILENT_STARTUP": "1",
    "TYPER_STANDARD_TRACEBACK": "1",
}
_START = 'MSWEA_GLOBAL_CONFIG_DIR="$RANKWISE_SCRATCH/mini-swe-agent" exec "$@" --task="$RANKWISE_TASK"'
_FINISH = "When you are done, run: echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHORT_OUTPUT = (
    "{% set text = output.output %}{% if text | length > 2 * HALF %}"
    "{{ text[:HALF] }}\n[{{ text | length - 2 * HALF }} characters cut]\n{{ text[-HALF:] }}"
    "{% else %}{{ text }}{% endif %}{{ output.exception_info or 'Exit code %d.' % output.returncode }}"
)


def program(harness: HarnessConfig, conditions: Conditions) -> AgentProgram:
    settings = _settings(conditions) | dict(map(_parsed, harness.settings))
    packages = {name_of(one): one for one in (*PACKAGES, *harness.packages)}
    environment = environment_of(packages.values(), without=() if harness.packages else _UNUSED)
    # By its full path, since it would first look in the repository.
    own = modules_of(environment) / "minisweagent/config" / f"mini{'' if conditions.has_tools else '_textbased'}.yaml"
    # It prints them as markup, in which "[/" closes a tag.
    configs = [own, *(f"{key}={json.dumps(value)}".replace("[/", r"[\/") for key, value in settings.items())]
    argv = (str(launcher_of(environment, "mini")), "--output=/dev/null", *(f"--config={one}" for one in configs))
    return AgentProgram(("sh", "-c", _START, "sh", *argv), _VARIABLES, (environment,))


def _settings(conditions: Conditions) -> dict[str, JsonValue]:
    limits = conditions.limits
    settings: dict[str, JsonValue] = {
        "agent.agent_class": "default",  # The one that never asks a person.
        # It exits alike whether it submits or gives up, so only the run's own limits may end it early.
        "agent.cost_limit": 0,
        "agent.max_consecutive_format_errors": 0,
        "environment.timeout": math.ceil(conditions.command_seconds),
        "model.cost_tracking": "ignore_errors",
        "model.model_class": "litellm" if conditions.has_tools else "litellm_textbased",
        "model.model_name": "openai/policy",
        "model.model_kwargs.timeout": conditions.reply_seconds,
    }
    if limits.max_tokens < CONTEXT_FOR_OWN_OUTPUTS:
        settings["model.observation_template"] = _SHORT_OUTPUT.replace("HALF", str(limits.max_output_chars // 2))
    if limits.max_tokens < CONTEXT_FOR_OWN_PROMPTS:
        settings |= _short_prompts(conditions.has_tools)
    return settings


def _short_prompts(has_tools: bool) -> dict[str, JsonValue]:
    rule = "Call the bash tool in each reply." if has_tools else "Reply with one shell command in a ```bash block."
    return {
        "agent.system_template": f"You work in a repository. {rule} {_FINISH}",
        "agent.instance_template": "{{ task }}",
        "model.format_error_template": "{{ error }} " + rule,
        **({} if has_tools else {"model.action_regex": r"```(?:mswea_bash_command|bash|sh)\s*\n(.*?)\n```"}),
    }


def _parsed(setting: str) -> tuple[str, JsonValue]:
    """As it reads one itself. It would ignore a key that is in none of its sections."""
    key, _, value = setting.partition("=")
    if not key.startswith(_SECTIONS):
        raise NotRunnableError(f'It has no setting "{key}". Each key starts with one of: {" ".join(_SECTIONS)}')
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value
