"""Token trees: sequences that start alike are stored, and computed, once.

The rollouts of a group share their prompt and often whole turns. The sampler and the learner both lay them out as a
tree, run its nodes through a stock transformers model as one flat sequence, and let each node attend to its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

_ROOT = -1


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
    """The keys and values of one tree's nodes, for each layer, in tensors that grow by half when they are full."""

    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}

    def update(self, layer: int, nodes: Tensor, size: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store these nodes, and return the first `size`. Keys and values are [1, heads, nodes, head size]."""
        fresh = torch.cat([keys, values])
        held = self._layers.get(layer, fresh[:, :, :0])
        if held.shape[2] < size:
            held = self._layers[layer] = pad(held, (0, 0, 0, size * 3 // 2 - held.shape[2]))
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
        rows = np.array([places[node] for node in path[start:]])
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
