"""Token trees: sequences that start alike are stored, and computed, once.

The rollouts of a group share their prompt and often whole turns. The sampler and the learner both lay them out as a
tree, run its nodes through a transformers model as one flat sequence, and let each node attend to its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

BLOCK_NODES = 192  # Short branches attend together up to this many nodes. More would mostly compute masked scores.

_ROOT = -1


class TokenTree:
    """Nodes are numbered in the order they are added. A path is the nodes of one sequence, from its first token on.

    Where tokens come with `routes`, those that took other experts are other nodes, as their states differ.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._children: dict[tuple[int, int, bytes | None], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def extend(self, path: list[int], ids: Sequence[int], routes: Sequence[bytes] = ()) -> list[int]:
        """Grow `path`, in place, by the tokens of `ids` that it does not cover yet."""
        for token in ids[len(path) :]:
            route = routes[len(path)] if routes else None
            node = self._children.setdefault((path[-1] if path else _ROOT, token, route), len(self))
            if node == len(self):
                self.tokens.append(token)
            path.append(node)
        return path

    def missing(self, ids: Sequence[int], routes: Sequence[bytes] = ()) -> int:
        """How many nodes adding this sequence would make."""
        node: int | None = _ROOT
        for depth, token in enumerate(ids):
            if node is None or (node := self._children.get((node, token, routes[depth] if routes else None))) is None:
                return len(ids) - depth
        return 0


class KeyValueCache:
    """The keys and values of one tree's nodes, for each layer, in tensors that grow by a `padded_size` at a time."""

    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}

    def update(self, layer: int, nodes: Tensor, size: int, fresh: Tensor) -> Tensor:
        """Store these nodes, and return the first `size`. Both are [keys and values, heads, nodes, head size]."""
        held = self._layers.get(layer)
        if held is None or held.shape[2] < size:
            held = fresh[:, :, :0] if held is None else held
            held = self._layers[layer] = pad(held, (0, 0, 0, size - held.shape[2]))
        return held.index_copy_(2, nodes, fresh)


@dataclass(frozen=True)
class Block:
    """Nodes that attend in one operation, and the nodes that any of them sees.

    Where heads differ in those, as in a `Stack`, the tensors have one more dimension in front, for the key heads.
    """

    positions: Tensor
    keys: Tensor | None  # None for the whole cache.
    key_positions: Tensor
    ancestry: Tensor | None  # [nodes, keys]: who sees whom. None for the end of one path, whose keys are that path.
    _biases: dict[tuple[int | None, torch.dtype, int], Tensor] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return self.positions.shape[-1]

    @cached_property
    def keys_seen(self) -> int:
        return self.key_positions.shape[-1]

    @cached_property
    def scores(self) -> int:
        return self.size * self.keys_seen

    def bias(self, window: int | None, dtype: torch.dtype, repeats: int = 1) -> Tensor:
        """What is added to the scores: [repeats times nodes, keys]. Layers with the same sliding window share it."""
        if (bias := self._biases.get((window, dtype, repeats))) is None:
            positions, key_positions = self.positions[..., None], self.key_positions[..., None, :]
            seen = positions >= key_positions if self.ancestry is None else self.ancestry
            if window is not None:
                seen = seen & (positions - window < key_positions)
            bias = torch.full_like(seen, hidden_score(dtype), dtype=dtype).masked_fill_(seen, 0)
            bias = self._biases[window, dtype, repeats] = bias.tile(repeats, 1)
        return bias


@dataclass(frozen=True)
class Span:
    """One tree's part of a forward pass."""

    tokens: list[int]
    positions: list[int]
    places: dict[int, int]  # Where each computed node stands in the span.
    nodes: Tensor
    blocks: list[Block]
    size: int  # Of the tree, padded.
    cache: KeyValueCache | None


def hidden_score(dtype: torch.dtype) -> float:
    """Finite, so that a row of padding, which sees nothing, gives no NaN."""
    return torch.finfo(dtype).min / 2


def padded_size(size: int) -> int:
    """Rounds up to one of eight sizes per doubling.

    On a CPU, torch compiles a bfloat16 kernel for each new shape. An endless supply of shapes fragments the heap,
    and a run gets slower with every step.
    """
    return size + -size % (1 << max(size.bit_length() - 4, 1))


def plan_span(
    tree: TokenTree, paths: Sequence[list[int]], device: torch.device, cache: KeyValueCache | None = None, held: int = 0
) -> Span:
    """Compute the nodes that are not among the `held` ones in the cache, and always the last node of each path.

    Without a cache, the paths must come in the order in which they were added.
    """
    places: dict[int, int] = {}
    bundles: list[list[_Branch]] = [[]]
    for path in paths:
        start = len(path)
        while start and path[start - 1] not in places and (path[start - 1] >= held or start == len(path)):
            start -= 1
        if start < len(path):
            places.update((node, place) for place, node in enumerate(path[start:], len(places)))
            if bundles[-1] and sum(len(one.positions) for one in bundles[-1]) + len(path) - start > BLOCK_NODES:
                bundles.append([])
            bundles[-1].append(_Branch(np.asarray(path), range(start, len(path))))
    return Span(
        tokens=[tree.tokens[node] for node in places],
        positions=[position for bundle in bundles for branch in bundle for position in branch.positions],
        places=places,
        nodes=torch.tensor(list(places), device=device),
        blocks=[_plan_block(bundle, len(tree), cache is not None, device) for bundle in bundles],
        size=padded_size(len(tree)),
        cache=cache,
    )


class _Branch(NamedTuple):
    path: NDArray[np.int64]
    positions: range  # The end of the path, which no earlier branch has computed.


def _plan_block(branches: Sequence[_Branch], size: int, cached: bool, device: torch.device) -> Block:
    tensor = partial(torch.as_tensor, device=device)
    positions = tensor([position for branch in branches for position in branch.positions])
    if len(positions) > BLOCK_NODES:  # A long branch has a block to itself.
        return Block(positions, tensor(branches[0].path), tensor(np.arange(len(branches[0].path))), None)

    depths = np.full(padded_size(size), -1)
    for branch in branches:
        depths[branch.path] = np.arange(len(branch.path))
    seen = np.flatnonzero(depths >= 0)
    in_place = cached and 2 * len(seen) > size  # Looking at a few nodes in vain costs less than copying the rest.
    keys = np.arange(len(depths)) if in_place else np.pad(seen, (0, padded_size(len(seen)) - len(seen)))
    ancestry, row = np.zeros((len(positions), len(keys)), dtype=bool), 0
    for path, own in branches:
        columns = path if in_place else np.searchsorted(seen, path)
        ancestry[row : row + len(own), columns] = np.tri(len(own), len(path), own.start, dtype=bool)
        row += len(own)
    return Block(positions, None if in_place else tensor(keys), tensor(depths[keys]), tensor(ancestry))
