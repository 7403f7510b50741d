"""Samples with PyTorch, from a frozen copy of the model into which the learner's weights are merged."""

import asyncio

import torch

from trainer.model.packed import pack_linears
from trainer.model.policy import Policy
from trainer.sampling import UNCUT, Completion, Options, Request, Weights
from trainer.sampling.decoders import Decoder, PlainDecoder, TreeDecoder
from trainer.sampling.streams import Stream


class LocalSampler:
    """Batches whatever is asked of it. Requests join between passes, and leave as they finish."""

    def __init__(self, policy: Policy, temperature: float, options: Options = UNCUT) -> None:
        self._policy = policy
        self._temperature = temperature
        self._options = options
        self._packed = pack_linears(policy.model) if policy.shares_prefixes else {}
        self._decoder = self._new_decoder()
        self._waiting: dict[Stream, asyncio.Future[Completion]] = {}
        self._engine: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> Completion:
        answer = self._waiting[Stream(request)] = asyncio.Future[Completion]()
        if self._engine is None or self._engine.done():
            self._engine = asyncio.create_task(self._serve())
        return await answer

    async def load(self, weights: Weights) -> None:
        for name, weight in weights.changed_weights():
            if name in self._packed:
                self._packed[name].assign(name, weight)
            else:
                self._policy.model.get_parameter(name).copy_(weight)
        self._decoder = self._new_decoder()  # The old weights' keys and values go with the old one.

    async def aclose(self) -> None:
        if self._engine:
            self._engine.cancel()

    def _new_decoder(self) -> Decoder:
        kind = TreeDecoder if self._policy.shares_prefixes else PlainDecoder
        return kind(self._policy, self._temperature, self._options)

    async def _serve(self) -> None:
        try:
            while self._waiting:
                with torch.inference_mode():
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
