from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.config import UpdateConfig


@dataclass(frozen=True)
class TokenLosses:
    losses: Tensor
    kept: Tensor  # False where the ratio was out of bounds.


def policy_losses(logprobs: Tensor, sampler_logprobs: Tensor, advantages: Tensor, config: UpdateConfig) -> TokenLosses:
    """-stopgrad(r)·M·A·log π for each token, with r = π/μ, and M = 0 where r is outside the bounds for A's sign."""
    ratios = (logprobs.detach() - sampler_logprobs).exp()
    positive = advantages > 0
    lowest = torch.where(positive, config.positive_ratio_min, config.negative_ratio_min)
    highest = torch.where(positive, config.positive_ratio_max, config.negative_ratio_max)
    kept = (ratios >= lowest) & (ratios <= highest)
    return TokenLosses(-torch.where(kept, ratios, 0.0) * advantages * logprobs, kept)
