"""Frozen linear layers for decoding on a CPU, whose weights stay in the layout that oneDNN multiplies in.

With the few rows of a decoding pass, a plain layer spends a third of its time on rearranging its weight.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 32
_JOINS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}  # Each reads the same inputs as that layer.


class PackedLinears:
    """Layers that read the same inputs, in one product. They are keyed by the names of their weights."""

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self._layers = layers
        self._sizes = [layer.out_features for layer in layers.values()]
        self._biases = [layer.bias for layer in layers.values() if layer.bias is not None]
        self._dtype = next(iter(layers.values())).weight.dtype
        self._arrived: dict[str, Tensor] = {}
        for name, layer in layers.items():
            self.assign(name, layer.weight)
            layer.weight, layer.packed = None, self
            if len(layers) == 1:
                layer.forward = self._product

    def assign(self, name: str, weight: Tensor) -> None:
        """Takes effect with the last of the weights, as a learner trains all of them or none."""
        self._arrived[name] = weight.to(self._dtype)
        if len(self._arrived) == len(self._layers):
            joined = torch.cat([self._arrived.pop(name) for name in self._layers])
            self._weight = torch.ops.mkldnn._reorder_linear_weight(joined, _TYPICAL_ROWS)

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        return list(self._product(inputs).split_with_sizes(self._sizes, -1))

    def _product(self, inputs: Tensor) -> Tensor:
        bias = torch.cat(self._biases) if self._biases else None
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, self._weight, bias, "none", [], "")
        return outputs


def pack_linears(model: Any) -> dict[str, PackedLinears]:
    """Packs a model that runs on token trees, if oneDNN can multiply for it. The result is keyed by weights' names."""
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return {}
    if model.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return {}
    groups: dict[tuple[str, str], dict[str, nn.Linear]] = defaultdict(dict)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            parent, _, own = name.rpartition(".")
            groups[parent, _JOINS.get(own, own)][f"{name}.weight"] = module
    packed: dict[str, PackedLinears] = {}
    for layers in groups.values():
        packed |= dict.fromkeys(layers, PackedLinears(layers))
    for weight in model.parameters():
        weight.data = weight.data.clone()  # Any one of them would keep the model's whole file mapped.
    return packed
