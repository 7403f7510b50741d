"""Outside agents, installed for the user: those that are known by name, and the packages of any other command.

To add an agent, write a file with a function that follows `KnownAgent`, and list it in `AGENTS`, and in the
config's `KNOWN_HARNESSES`.
"""

from collections.abc import Callable

from rankwise.errors import NotRunnableError
from trainer.config import AgentConfig, HarnessConfig
from trainer.environments.sandbox import Sandbox
from trainer.rollouts.harnesses.known import codex, mini_swe_agent
from trainer.rollouts.harnesses.known.conditions import Conditions
from trainer.rollouts.harnesses.known.python import command_with
from trainer.rollouts.harnesses.protocol import AgentProgram

KnownAgent = Callable[[HarnessConfig, Conditions], AgentProgram]

AGENTS: dict[str, KnownAgent] = {
    "mini-swe-agent": mini_swe_agent.program,
    "codex": codex.program,
}


def installed(harness: HarnessConfig, sandbox: Sandbox, limits: AgentConfig, has_tools: bool) -> AgentProgram:
    """`has_tools` says whether the model's chat template has tool calls.

    Raises NotRunnableError. The first call may take minutes, and runs none of the packages' code.
    """
    try:
        if harness.command:
            return command_with(harness.command, harness.packages)
        return AGENTS[harness.name](harness, Conditions(limits, sandbox.config.command_seconds, has_tools))
    except NotRunnableError as error:
        raise NotRunnableError(f'The harness "{harness.name}" cannot be set up. {error}') from None
