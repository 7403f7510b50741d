"""Whether an outside agent's end is the policy's doing, which is scored, or its own crash, which breaks the rollout.

A broken rollout is left out of its group. That is better for the policy than a failure, so an end that its commands
can bring about counts as its own: a signal, a lack of memory or processes, and any crash after a reply that kills or
removes. The patch is then verified as it stands. An agent that crashes on a reply that it cannot parse is
at fault itself.
"""

import re
from dataclasses import dataclass
from signal import SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGRTMAX, SIGSEGV

from rankwise.records import StopReason
from trainer.environments.sandbox import CommandResult

_SENT_SIGNALS = {128 + number for number in range(1, SIGRTMAX + 1)} - {
    128 + number for number in (SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV)
}
# An agent may catch a signal and exit as it likes, or stumble over the loss of its own files.
_HARMFUL = re.compile(r"\b(p?kill(all|pg)?\b|send_signal|rmtree|rm +-\w*[rR])")
_STARVED = re.compile(r"(?i)MemoryError|out of memory|cannot allocate memory|can't start new thread|cannot fork")


@dataclass(frozen=True)
class Ending:
    stop_reason: StopReason
    fault: str = ""  # Why the rollout is broken, if it is.


def ending_of(name: str, result: CommandResult, limit: StopReason | None, last_reply: str | None) -> Ending:
    """`limit` is the one at which the agent was dismissed, or for which its latest request was refused or cut short."""
    if last_reply is None:
        if limit in ("token_limit", "prompt_too_long"):
            return Ending("prompt_too_long", f'The prompt of "{name}" leaves no room within agent.max_tokens.')
        return Ending("error", f'The harness "{name}" ended before the policy had replied to it.\n{result.shown}')
    if limit:
        return Ending(limit)
    if not result.limit and result.exit_code == 0:
        return Ending("submitted")
    is_starved = result.limit or _STARVED.search(result.output)
    if is_starved or result.exit_code in _SENT_SIGNALS or _HARMFUL.search(last_reply):
        return Ending("killed")
    return Ending("error", f'The harness "{name}" crashed.\n{result.shown}')
