"""Samples with the learner's own weights, so there is nothing to sync."""

import asyncio

import torch

from trainer.policy import Policy
from trainer.sampling import Completion, Request
from trainer.sampling.decoders import Decoder, PlainDecoder, TreeDecoder
from trainer.sampling.streams import Stream


class LocalSampler:
    """Batches whatever is asked of it. Requests join between passes, and leave as they finish."""

    def __init__(self, policy: Policy, temperature: float) -> None:
        self._policy = policy
        self._decoder: Decoder = (TreeDecoder if policy.shares_prefixes else PlainDecoder)(policy, temperature)
        self._waiting: dict[Stream, asyncio.Future[Completion]] = {}
        self._engine: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> Completion:
        answer = self._waiting[Stream(request)] = asyncio.Future[Completion]()
        if self._engine is None or self._engine.done():
            self._engine = asyncio.create_task(self._serve())
        return await answer

    async def _serve(self) -> None:
        try:
            while self._waiting:
                with torch.inference_mode(), self._policy.autocast():
                    self._decoder.advance(list(self._waiting))
                for stream in [s for s, answer in self._waiting.items() if answer.done() or not s.remaining]:
                    if not (answer := self._waiting.pop(stream)).done():
                        answer.set_result(stream.completion())
                await asyncio.sleep(0)
        except Exception as error:
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(error)
        finally:
            self._waiting.clear()
