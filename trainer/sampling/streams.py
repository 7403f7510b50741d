"""A request while it is being answered, and the drawing of its next token."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from rankwise.errors import TrainingError
from trainer.sampling import Completion, Request

_BLOCK = 256
_LEAST_LOGPROB = -1e4  # An impossible token would give 0 times infinity.


class Stream:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.ids = list(request.prompt)
        self.logprobs: list[float] = []
        self.entropies: list[float] = []
        self.random = random.Random(request.seed)  # Its own, so that its draws do not depend on the batch.

    @property
    def remaining(self) -> int:
        stopped = self.logprobs and self.ids[-1] in self.request.stop_ids
        return 0 if stopped else self.request.max_tokens - len(self.logprobs)

    def completion(self) -> Completion:
        return Completion(tuple(self.ids[len(self.request.prompt) :]), tuple(self.logprobs), tuple(self.entropies))


def draw_tokens(streams: Sequence[Stream], logits: Tensor, rows: Sequence[int], temperature: float) -> None:
    """Add one token to each stream, from its row of `logits`. Streams that are still alike share a row."""
    logprobs = (logits.float() if temperature == 1 else logits.float() / temperature).log_softmax(-1)
    probabilities = logprobs.exp()
    entropies = -torch.linalg.vecdot(probabilities, logprobs.clamp_(min=_LEAST_LOGPROB))
    if entropies.isnan().any():
        raise TrainingError("The model's outputs are not finite: training has diverged. Lower the learning rate.")

    # A block of tokens is drawn, and then a token in it. One running sum over the whole vocabulary is slow.
    index = torch.tensor(rows, device=logits.device)
    spare = -probabilities.shape[1] % _BLOCK
    blocks = (pad(probabilities, (0, spare)) if spare else probabilities).unflatten(1, (-1, _BLOCK))
    chosen = _draw(blocks.sum(-1)[index], streams)
    tokens = chosen * _BLOCK + _draw(blocks[index, chosen], streams)
    drawn = zip(streams, tokens.tolist(), logprobs[index, tokens].tolist(), entropies[index].tolist(), strict=True)
    for stream, token, logprob, entropy in drawn:
        stream.ids.append(token)
        stream.logprobs.append(logprob)
        stream.entropies.append(entropy)


def _draw(weights: Tensor, streams: Sequence[Stream]) -> Tensor:
    cumulative = weights.cumsum(-1)
    points = weights.new_tensor([[1.0 - stream.random.random()] for stream in streams])
    return torch.searchsorted(cumulative, points * cumulative[:, -1:])[:, 0]
