"""Has a model reword a statement. It is shown the statement alone, so it cannot know the fix, but only guess it."""

import asyncio
import re
from collections.abc import Callable
from typing import Self

from rankwise.endpoints import Address
from rankwise.grading.chat_api.faults import ChatError

_SECONDS, _RETRIES, _MAX_FAILURES = 120, 2, 3
_INSTRUCTIONS = """\
Rewrite these notes as an issue for the project's tracker, as a careful user would write it: a title on the first \
line, then what you did, what happened and what you expected. Copy code, values, messages and names exactly. Add no \
example or fact of your own. Do not guess at the cause, and do not suggest a fix. Reply with the issue alone, in \
Markdown and in under 250 words."""


class Writer:
    """Any thread may use it. It stops asking an endpoint that has failed a few times in a row."""

    def __init__(self, address: Address, model: str) -> None:
        self._address, self._model = address, model
        self._remarks: dict[str, None] = {}
        self._replies: dict[str, str] = {}  # Equal statements stay equal, so that repeated tasks can be told.
        self._failures = 0

    @classmethod
    def from_environment(cls, model: str) -> Self:
        return cls(Address.from_environment(model), model)

    @property
    def remarks(self) -> tuple[str, ...]:
        """Why some statements are not the model's."""
        return tuple(self._remarks)

    def reworded(self, statement: str, objection_to: Callable[[str], str]) -> str:
        """The statement as it was, if the endpoint fails or there is an objection to the model's text."""
        if self._failures >= _MAX_FAILURES:
            return statement
        try:
            if statement not in self._replies:
                self._replies.setdefault(statement, asyncio.run(self._ask(statement)))
        except (ChatError, TimeoutError) as error:
            self._failures += 1
            reason = self._address.redact(str(error)) or "The endpoint did not answer in time."
        else:
            self._failures, text = 0, self._replies[statement]
            if not (reason := objection_to(text) if text else "Its reply was empty or cut short."):
                return text
        self._remarks[f"Some statements are written without {self._model}. {reason}"] = None
        return statement

    async def _ask(self, statement: str) -> str:
        from rankwise.grading.chat_api.client import ChatClient  # OpenAI's SDK is slow to import.

        client = ChatClient(self._address, 2 * _SECONDS, _RETRIES)
        messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": statement}]
        try:
            reply = await asyncio.wait_for(client.complete({"model": self._model, "messages": messages}), _SECONDS)
        finally:
            await client.aclose()
        return "" if reply.cut_short else re.sub(r"(?s)^.*</think>", "", reply.message.text).strip()
