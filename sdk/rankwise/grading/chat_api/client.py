"""Sends a request, and tries it again. Every fault becomes a ChatError in plain words, which never holds the key."""

import asyncio
import random
from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar

import openai
from pydantic import BaseModel, ValidationError

from rankwise.endpoints import Address
from rankwise.grading.chat_api.answers import Completion, Listing
from rankwise.grading.chat_api.faults import CHECK_ADDRESS, ChatError, fault_in

QUOTA_SECONDS = 65  # Quotas are by the minute, so the tries after a 429 must span more than one.
MAX_WAIT_SECONDS = 120

_NOT_THE_API = f"The endpoint's answer is not the JSON of OpenAI's API. {CHECK_ADDRESS}"

Shape = TypeVar("Shape", bound=BaseModel)


class ChatClient:
    """The SDK's own retries are off: they last seconds, and miss a failure that comes with status 200."""

    def __init__(self, address: Address, seconds: float, retries: int, name: str = "") -> None:
        self.waiting_out = ""  # The fault behind the latest wait, until a request is answered.
        self._address, self._retries, self._name = address, retries, name
        self._answered = 0
        self._sdk = openai.AsyncOpenAI(
            base_url=address.url, api_key=address.key or "none", timeout=seconds, max_retries=0
        )

    async def complete(self, request: Mapping[str, Any]) -> Completion:
        """Has no time limit of its own while other requests get through a quota, so the caller must set one."""
        tries, answered = 0, self._answered
        while True:
            try:
                completion = await self._receive(
                    self._sdk.chat.completions.with_raw_response.create(**request), Completion
                )
            except ChatError as fault:
                if fault.kind == "quota" and self._answered > answered:  # The quota renews, and others took it.
                    tries, answered = 0, self._answered
                if (seconds := pause(fault, tries, self._retries)) is None:
                    raise
                self.waiting_out = str(fault)
                tries += 1
                await asyncio.sleep(seconds * random.uniform(1, 1.2))
            else:
                self._answered += 1
                self.waiting_out = ""
                return completion

    async def models(self) -> list[str]:
        return [model.id for model in (await self._receive(self._sdk.models.with_raw_response.list(), Listing)).data]

    async def aclose(self) -> None:
        await self._sdk.close()

    async def _receive(self, request: Awaitable[Any], shape: type[Shape]) -> Shape:
        try:
            response = await request
        except openai.APITimeoutError:
            message = "The endpoint did not answer in time. A slow model needs more grading.request_seconds."
            raise ChatError(message, "passing") from None
        except openai.APIConnectionError:
            message = "The endpoint cannot be reached. Check its address, and that it is running."
            raise ChatError(message, "unreachable") from None
        except openai.APIStatusError as error:
            response = error.response
        except openai.OpenAIError:
            raise ChatError(_NOT_THE_API, "foreign") from None
        text = self._address.without_key(response.text)
        if fault := fault_in(response.status_code, response.headers, text, self._address, self._name):
            raise fault
        if not text.strip():  # A gateway keeps the line open with blanks, and may then give up.
            raise ChatError("The endpoint's answer is empty.", "passing")
        try:
            return shape.model_validate_json(text)
        except ValidationError:
            raise ChatError(_NOT_THE_API, "foreign") from None


def pause(fault: ChatError, tries: int, retries: int) -> float | None:
    """Seconds to wait, after `tries` earlier waits. None when it is no use to try again."""
    if (
        fault.kind not in ("passing", "unreachable", "quota")
        or tries >= retries
        or (fault.wait or 0) > MAX_WAIT_SECONDS
    ):
        return None
    backoff = min(0.5 * 2.0**tries, 8)
    if fault.wait is None and fault.kind == "quota":
        return max(backoff, QUOTA_SECONDS * 2.0**tries / (2.0**retries - 1))
    return max(backoff, fault.wait or 0)
