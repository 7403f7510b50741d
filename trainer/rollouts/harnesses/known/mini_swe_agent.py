"""mini-swe-agent, unmodified, through chat completions. Its one tool is a shell."""

import json
import math

from trainer.config import HarnessConfig
from trainer.environments.packages.names import name_of
from trainer.rollouts.harnesses.known.conditions import Conditions
from trainer.rollouts.harnesses.known.python import environment_of
from trainer.rollouts.harnesses.protocol import AgentProgram

PACKAGES = ("mini-swe-agent==2.4.6", "litellm==1.115.1")

_UNUSED = ("datasets", "textual")  # For its benchmark runner and its viewer. They would double its size.
_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # It reads no .env file.
    "MSWEA_CONFIGURED": "true",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # It would ask again for minutes after the proxy has refused.
    "MSWEA_SILENT_STARTUP": "1",
}
_WITH_TASK = ("sh", "-c", 'exec "$@" --task="$RANKWISE_TASK"', "sh")


def program(harness: HarnessConfig, conditions: Conditions) -> AgentProgram:
    packages = {name_of(one): one for one in (*PACKAGES, *harness.packages)}
    environment = environment_of(packages.values(), _UNUSED)
    own = "mini.yaml" if conditions.has_tools else "mini_textbased.yaml"
    settings = {
        "agent.agent_class": "default",  # The one that never asks a person.
        "agent.cost_limit": 0,
        "environment.timeout": math.ceil(conditions.command_seconds),
        "model.cost_tracking": "ignore_errors",
        "model.model_class": "litellm" if conditions.has_tools else "litellm_textbased",
        "model.model_name": "openai/policy",
        "model.model_kwargs.timeout": conditions.limits.max_seconds,
    }
    configs = [
        next(environment.glob(f"lib/*/site-packages/minisweagent/config/{own}")),
        *(f"{key}={json.dumps(value)}" for key, value in settings.items()),
    ]
    argv = (*_WITH_TASK, str(environment / "launchers" / "mini"), *(f"--config={one}" for one in configs))
    return AgentProgram(argv, _VARIABLES, (environment,))
