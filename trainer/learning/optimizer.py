"""The trained weights with what is kept beside them: AdamW's moments, and the reference for the KL term."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from rankwise.errors import TrainingError
from trainer.config import UpdateConfig
from trainer.learning.processes import placed_like, whole

OPTIMIZER_NAME = "optimizer.safetensors"

_REFERENCE = "reference"


class Optimizer:
    def __init__(self, model: nn.Module, config: UpdateConfig) -> None:
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._adamw = torch.optim.AdamW(self.weights.values(), weight_decay=config.weight_decay, fused=True)
        self._max_norm = config.max_grad_norm
        self._reference: dict[str, Tensor] = {}

    def step(self, learning_rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        norm = float(whole(nn.utils.clip_grad_norm_(self.weights.values(), self._max_norm)))
        if not math.isfinite(norm):
            raise TrainingError("The gradient is not finite: training has diverged. Lower the learning rate.")
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        self._adamw.zero_grad()
        return norm

    def forget_moments(self) -> None:
        self._adamw.state.clear()

    @contextmanager
    def reference_in_place(self) -> Iterator[None]:
        """The model has the reference's weights meanwhile. The first call makes the current ones the reference."""
        self._reference = self._reference or {name: weight.detach().clone() for name, weight in self.weights.items()}
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state(self, gather: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """By "kind/weight", in whole tensors, so that any number of processes can resume from it."""
        moments = {
            f"{kind}/{name}": gather(tensor)
            for name, weight in self.weights.items()
            for kind, tensor in self._adamw.state.get(weight, {}).items()
        }
        return moments | {f"{_REFERENCE}/{name}": gather(tensor) for name, tensor in self._reference.items()}

    def restore(self, folder: Path) -> None:
        with safe_open(folder / OPTIMIZER_NAME, "pt") as saved:
            for key in sorted(saved.keys()):
                kind, _, name = key.partition("/")
                weight, tensor = self.weights[name], saved.get_tensor(key).clone()
                tensor = tensor.to(weight.device) if kind == "step" else placed_like(weight, tensor)
                if kind == _REFERENCE:
                    self._reference[name] = tensor
                else:
                    self._adamw.state[weight][kind] = tensor

    @torch.no_grad()
    def _swap(self) -> None:
        for name, weight in self.weights.items():
            other, self._reference[name] = self._reference[name], weight.detach().clone()
            weight.copy_(other)
