"""Lets the small blocks of a decoding pass attend in one operation, whichever trees they belong to.

In decoding, starting a block's operations costs more than doing them, and more than copying its keys.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from trainer.model.trees import Block, Span, padded_size

_SPARE_WORK = 2**21  # Scores times the model's width, which take about as long as starting a block's operations.


class Stack:
    """The blocks are padded alike, and make one `block` in which each has heads of its own."""

    def __init__(self, blocks: Sequence[Block], transformer: Any) -> None:
        rows, keys = _padded_shape(blocks)
        heads, width = transformer.config.num_key_value_heads, transformer.base_model.layers[0].self_attn.head_dim
        positions = blocks[0].positions.new_zeros(len(blocks), heads, rows)
        key_positions = positions.new_zeros(len(blocks), heads, keys)
        ancestry = positions.new_zeros(len(blocks), heads, rows, keys, dtype=torch.bool)
        for lane, block in enumerate(blocks):
            assert block.ancestry is not None
            positions[lane, :, : block.size] = block.positions
            key_positions[lane, :, : block.keys_seen] = block.key_positions
            ancestry[lane, :, : block.size, : block.keys_seen] = block.ancestry
        self.block = Block(positions.flatten(0, 1), None, key_positions.flatten(0, 1), ancestry.flatten(0, 1))

        self._memory = positions.new_zeros(2, len(blocks), heads, keys, width, dtype=transformer.dtype)
        self._lanes = [self._memory[:, lane, :, : block.keys_seen] for lane, block in enumerate(blocks)]
        used = [lane * rows + row for lane, block in enumerate(blocks) for row in range(block.size)]
        self._row_of_token = positions.new_tensor(used + [0] * (padded_size(len(used)) - len(used)))
        self._token_of_row = positions.new_zeros(len(blocks), rows)
        self._token_of_row.view(-1)[used] = torch.arange(len(used), device=positions.device)

    def queries(self, query: Tensor) -> Tensor:
        """From the pass's [1, heads, tokens, head size] to [1, blocks times heads, rows, head size]."""
        rows = query.transpose(1, 2).index_select(1, self._token_of_row.view(-1))
        return rows.view(*self._token_of_row.shape, *rows.shape[2:]).transpose(1, 2).flatten(0, 1)[None]

    def memory(self, seen: Iterable[Tensor]) -> Tensor:
        """What each block sees, side by side. The next call overwrites it."""
        for lane, own in zip(self._lanes, seen, strict=True):
            lane.copy_(own)
        return self._memory.flatten(1, 2)

    def outputs(self, stacked: Tensor) -> Tensor:
        """From the shape that `queries` gives to the pass's [1, tokens, heads, head size]."""
        rows: Tensor = stacked[0].unflatten(0, (len(self._lanes), -1)).transpose(1, 2).flatten(0, 1)
        return rows.index_select(0, self._row_of_token)[None]


def stack_of(spans: Sequence[Span], transformer: Any) -> Stack | None:
    """None where the blocks are so long or so unlike that copying and padding them would cost more than it saves."""
    blocks = [block for span in spans for block in span.blocks]
    if len(blocks) < 2 or spans[0].cache is None or any(block.ancestry is None for block in blocks):
        return None
    rows, keys = _padded_shape(blocks)
    spare = sum((rows + 1) * keys - block.scores for block in blocks)  # Copying a key costs about as much as a score.
    return Stack(blocks, transformer) if spare * transformer.config.hidden_size <= _SPARE_WORK * len(blocks) else None


def _padded_shape(blocks: Sequence[Block]) -> tuple[int, int]:
    return padded_size(max(block.size for block in blocks)), max(block.keys_seen for block in blocks)
