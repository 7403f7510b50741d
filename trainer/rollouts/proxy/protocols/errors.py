"""Why a request is refused, in the statuses, codes and words by which agents decide what to do next.

A full context is known by words: litellm looks for "maximum context length is" from OpenAI, and it and Claude Code for
"prompt is too long" from Anthropic. Codex looks at the code. A spent budget has OpenAI's code for a spent quota but not
its status, 429, which clients try again.
"""

from dataclasses import dataclass
from typing import Any

from trainer.rollouts.proxy.exchanges import OverBudgetError, ProxyError, UnknownKeyError

FULL_CONTEXT = "context_length_exceeded"

_ANTHROPIC_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 500: "api_error"}


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str  # OpenAI's.
    message: str

    def for_openai(self) -> dict[str, Any]:
        opening = "This model's maximum context length is exceeded. " if self.code == FULL_CONTEXT else ""
        kind = "server_error" if self.status == 500 else "invalid_request_error"
        return {"error": {"message": opening + self.message, "type": kind, "param": None, "code": self.code}}

    def for_anthropic(self) -> dict[str, Any]:
        opening = "prompt is too long: " if self.code == FULL_CONTEXT else ""
        kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": opening + self.message}}


FAULT = Refusal(500, "server_error", "The policy failed to answer. The run's log has the cause.")


def refusal_for(error: ProxyError) -> Refusal:
    match error:
        case UnknownKeyError():
            return Refusal(401, "invalid_api_key", "No rollout has this key, or its rollout has ended.")
        case OverBudgetError():
            return Refusal(400, FULL_CONTEXT if error.budget == "context" else "insufficient_quota", str(error))
    return Refusal(400, "invalid_prompt", str(error))
