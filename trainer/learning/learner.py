"""Takes optimiser steps: policy-gradient ones on rollouts, and supervised ones on demonstrations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor

from trainer.config import UpdateConfig
from trainer.errors import ConfigError, TrainingError
from trainer.learning.logprobs import trained_logprobs
from trainer.learning.loss import policy_losses
from trainer.learning.packing import Row, pack
from trainer.policy import Policy

OPTIMIZER_NAME = "optimizer.pt"


@dataclass(frozen=True)
class UpdateReport:
    loss: float
    learning_rate: float
    grad_norm: float  # Before clipping.
    sampler_gap: float  # The mean distance between the learner's and the sampler's log-probability of a token.
    masked_share: float


class Learner:
    """Losses are means over all trained tokens of an update, however it is split into micro-batches."""

    def __init__(self, policy: Policy, config: UpdateConfig, temperature: float) -> None:
        self._accelerator = Accelerator(cpu=policy.device.type == "cpu")
        if self._accelerator.num_processes > 1:
            raise ConfigError("The trainer runs as one process. Launch it with --num_processes 1.")
        self.policy = policy
        self._config = config
        self._temperature = temperature
        self._weights = [weight for weight in policy.model.parameters() if weight.requires_grad]
        self._optimizer = self._accelerator.prepare(torch.optim.AdamW(self._weights, fused=True))

    def update(self, rows: Sequence[Row], learning_rate: float) -> UpdateReport:
        tokens = sum(len(row.trained) for row in rows)
        loss = gap = masked = 0.0
        for batch, logprobs in self._forward(rows, self._temperature):
            sampled = logprobs.new_tensor([logprob for row in batch for logprob in row.sampler_logprobs])
            advantages = logprobs.new_tensor([row.advantage for row in batch for _ in row.trained])
            result = policy_losses(logprobs, sampled, advantages, self._config)
            loss += self._backward(result.losses.sum() / tokens)
            gap += (logprobs.detach() - sampled).abs().sum().item()
            masked += (~result.kept).sum().item()
        return UpdateReport(loss, learning_rate, self._step(learning_rate), gap / tokens, masked / tokens)

    def imitate(self, rows: Sequence[Row], learning_rate: float) -> float:
        """One supervised update. Returns the loss before it."""
        tokens = sum(len(row.trained) for row in rows)
        loss = sum(self._backward(-logprobs.sum() / tokens) for _, logprobs in self._forward(rows, temperature=1.0))
        self._step(learning_rate)
        return loss

    def forget_moments(self) -> None:
        """AdamW's running averages of one objective would mis-scale the first steps of another."""
        self._optimizer.state.clear()

    def save(self, folder: Path) -> None:
        self.policy.save(folder)
        torch.save(self._optimizer.state_dict(), folder / OPTIMIZER_NAME)

    def restore_optimizer(self, folder: Path) -> None:
        self._optimizer.load_state_dict(torch.load(folder / OPTIMIZER_NAME, map_location="cpu", weights_only=True))

    def _forward(self, rows: Sequence[Row], temperature: float) -> Iterator[tuple[list[Row], Tensor]]:
        budget = self._config.micro_batch_tokens if self.policy.shares_prefixes else 0
        for batch in pack(rows, budget):
            yield batch.rows, trained_logprobs(self.policy, batch, temperature)

    def _backward(self, loss: Tensor) -> float:
        self._accelerator.backward(loss)
        return loss.item()

    def _step(self, learning_rate: float) -> float:
        norm = float(self._accelerator.clip_grad_norm_(self._weights, self._config.max_grad_norm))
        if not math.isfinite(norm):
            raise TrainingError("The gradient is not finite: training has diverged. Lower the learning rate.")
        for group in self._optimizer.param_groups:
            group.update(lr=learning_rate, weight_decay=self._config.weight_decay)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm
