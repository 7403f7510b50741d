"""Token trees: sequences that start alike are stored, and computed, once.

The rollouts of a group share their prompt and often whole turns. The sampler and the learner both lay them out as a
tree, run its nodes through a stock transformers model as one flat sequence, and let each node attend to its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig

TREE_ATTENTION = "rankwise_tree"

# Architectures whose layers mix tokens through plain causal attention alone. Tests compare each with the plain path.
TREE_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

_ROOT = -1
_SHORT_SPAN = 1024


def supports_trees(config: PreTrainedConfig) -> bool:
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    depends_on_batch = rope_type in ("dynamic", "longrope")  # Their frequencies follow the longest position in a pass.
    windowed = getattr(config, "sliding_window", None) is not None
    return config.model_type in TREE_ARCHITECTURES and not windowed and not depends_on_batch


class TokenTree:
    """Nodes are numbered in the order they are added. A path is the nodes of one sequence, from its first token on."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def extend(self, path: list[int], ids: Sequence[int]) -> list[int]:
        """Grow `path`, in place, by the tokens of `ids` that it does not cover yet."""
        for token in ids[len(path) :]:
            node = self._children.setdefault((path[-1] if path else _ROOT, token), len(self))
            if node == len(self):
                self.tokens.append(token)
            path.append(node)
        return path

    def missing(self, ids: Sequence[int]) -> int:
        """How many nodes adding this sequence would make."""
        node: int | None = _ROOT
        for depth, token in enumerate(ids):
            if node is None or (node := self._children.get((node, token))) is None:
                return len(ids) - depth
        return 0


class KeyValueCache:
    """The keys and values of one tree's nodes, for each layer, in tensors that double when they are full."""

    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}

    def update(self, layer: int, nodes: Tensor, size: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store these nodes, and return the first `size`. Keys and values are [1, heads, nodes, head size]."""
        fresh = torch.cat([keys.to(values.dtype), values])
        held = self._layers.get(layer, fresh[:, :, :0])
        if held.shape[2] < size:
            held = self._layers[layer] = nn.functional.pad(held, (0, 0, 0, 2 * size - held.shape[2]))
        held.index_copy_(2, nodes, fresh)
        return held[:1, :, :size], held[1:, :, :size]


@dataclass(frozen=True)
class Span:
    """One tree's part of a forward pass."""

    tokens: list[int]
    positions: list[int]
    places: dict[int, int]  # Where each computed node stands in the span.
    nodes: Tensor
    mask: Tensor  # [computed nodes, all nodes]: who attends to whom.
    cache: KeyValueCache | None


def plan_span(
    tree: TokenTree, paths: Sequence[list[int]], device: torch.device, cache: KeyValueCache | None = None, held: int = 0
) -> Span:
    """Compute the nodes that are not among the `held` ones in the cache, and always the last node of each path."""
    nodes = sorted({*range(held, len(tree)), *(path[-1] for path in paths)})
    places = {node: place for place, node in enumerate(nodes)}
    positions = np.zeros(len(nodes), dtype=np.int64)
    mask = np.zeros((len(nodes), len(tree)), dtype=bool)
    for path in paths:
        ancestors = np.asarray(path)
        start = min(int(np.searchsorted(ancestors, held)), len(path) - 1)
        rows = [places[node] for node in path[start:]]
        positions[rows] = np.arange(start, len(path))
        mask[np.ix_(rows, ancestors)] = np.tri(len(rows), len(path), start, dtype=bool)
    return Span(
        tokens=[tree.tokens[node] for node in nodes],
        positions=positions.tolist(),
        places=places,
        nodes=torch.tensor(nodes, device=device),
        mask=torch.from_numpy(mask).to(device),
        cache=cache,
    )


def tree_logits(model: nn.Module, spans: Sequence[Span], wanted: Sequence[int]) -> Tensor:
    """Logits [wanted, vocabulary] at these places of the spans, laid end to end."""
    device = spans[0].nodes.device
    logits: Tensor = model(
        input_ids=torch.tensor([[token for span in spans for token in span.tokens]], device=device),
        position_ids=torch.tensor([[position for span in spans for position in span.positions]], device=device),
        logits_to_keep=torch.tensor(wanted, device=device),
        use_cache=False,
        spans=spans,
    ).logits
    return logits[0]


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, spans: Sequence[Span], **options: Any
) -> tuple[Tensor, None]:
    sizes = [len(span.tokens) for span in spans]
    outputs = []
    for span, queries, keys, values in zip(spans, *(t.split(sizes, 2) for t in (query, key, value)), strict=True):
        if span.cache is not None:
            keys, values = span.cache.update(module.layer_idx, span.nodes, span.mask.shape[1], keys, values)
        outputs.append(_attention(queries, keys, values, span.mask, options["scaling"]))
    return torch.cat(outputs, 2).transpose(1, 2), None


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """On a CPU, plain products go backward faster than the fused kernel, but keep every score in memory."""
    if queries.is_cpu and torch.is_grad_enabled() and len(mask) <= _SHORT_SPAN:
        stacked = (queries * scale).reshape(1, keys.shape[1], -1, queries.shape[3])  # Heads that share keys.
        scores = (stacked @ keys.mT).unflatten(2, (-1, len(mask))).masked_fill(~mask, -torch.inf)
        return (scores.softmax(-1).flatten(2, 3) @ values).view(queries.shape)
    return nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)


AttentionInterface.register(TREE_ATTENTION, _attend)
