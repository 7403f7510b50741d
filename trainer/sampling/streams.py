"""A request while it is being answered, and the drawing of its next token."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from trainer.errors import TrainingError
from trainer.sampling import Completion, Request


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
    logprobs = (logits.float() / temperature).log_softmax(-1)
    probabilities = logprobs.exp()
    cumulative = probabilities.cumsum(-1)
    entropies = -(probabilities * logprobs).nansum(-1)  # An impossible token gives 0 times infinity.
    if cumulative[:, -1].isnan().any():
        raise TrainingError("The model's outputs are not finite: training has diverged. Lower the learning rate.")

    index = torch.tensor(rows, device=logits.device)
    points = torch.tensor([1.0 - stream.random.random() for stream in streams], device=logits.device)
    tokens = torch.searchsorted(cumulative[index], (points * cumulative[index, -1])[:, None])[:, 0]
    drawn = zip(streams, tokens.tolist(), logprobs[index, tokens].tolist(), entropies[index].tolist(), strict=True)
    for stream, token, logprob, entropy in drawn:
        stream.ids.append(token)
        stream.logprobs.append(logprob)
        stream.entropies.append(entropy)
