"""Runs a transformers model on token trees, where each node attends to its ancestors."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import PreTrainedConfig

from trainer.model.stacks import Stack, stack_of
from trainer.model.trees import Block, Span, hidden_score, padded_size

# Architectures that mix tokens through causal attention alone, tell it their sliding window, and end in a plain
# linear head. Tests compare each with the plain path.
TREE_ARCHITECTURES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "smollm3")

_FEW_SCORES = 1024 * 1024
_PRODUCT_DTYPE = torch.bfloat16


def why_no_trees(config: PreTrainedConfig) -> str:
    """What keeps this architecture from running exactly on token trees, or "" if nothing does."""
    if config.model_type not in TREE_ARCHITECTURES:
        return f"{config.model_type} is not among the architectures that are known to share them exactly"
    if (rope_type := (getattr(config, "rope_parameters", None) or {}).get("rope_type")) in ("dynamic", "longrope"):
        return f"its {rope_type} position encoding depends on what else is in a batch"
    return ""


def tree_states(transformer: Any, spans: Sequence[Span], wanted: Sequence[int]) -> Tensor:
    """The last hidden states at these places of the spans, laid end to end. Rows of padding follow them."""

    def padded(values: Sequence[int]) -> Tensor:
        return pad(torch.tensor(values, device=spans[0].nodes.device), (0, padded_size(len(values)) - len(values)))

    states: Tensor = transformer.base_model(
        input_ids=padded([token for span in spans for token in span.tokens])[None],
        position_ids=padded([position for span in spans for position in span.positions])[None],
        use_cache=False,
        spans=spans,
        stack=stack_of(spans, transformer),
    ).last_hidden_state
    return states[0].index_select(0, padded(wanted))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Sequence[Span],
    stack: Stack | None,
    layer: int,
    window: int | None,
) -> Tensor:
    """From [1, heads, tokens, head size] to [1, tokens, heads, head size]. The query comes scaled."""
    query, seen = query.to(value.dtype), _seen(torch.cat([key.to(value.dtype), value]), spans, layer)
    with torch.autocast(query.device.type, enabled=False):
        if stack:
            return stack.outputs(_attend_block(stack.queries(query), stack.memory(seen), stack.block, window))
        blocks = [block for span in spans for block in span.blocks]
        *queries, unused = _split(query, [block.size for block in blocks])
        outputs = [_attend_block(*parts, window) for parts in zip(queries, seen, blocks, strict=True)]
    return torch.cat([output.transpose(1, 2) for output in (*outputs, unused)], 1)


def _seen(fresh: Tensor, spans: Sequence[Span], layer: int) -> Iterator[Tensor]:
    """Each block's [keys and values, heads, nodes, head size]. A span's cache takes its fresh ones first."""
    for span, own in zip(spans, _split(fresh, [len(span.tokens) for span in spans]), strict=False):
        memory = own if span.cache is None else span.cache.update(layer, span.nodes, span.size, own)
        for block in span.blocks:
            yield memory if block.keys is None else memory.index_select(2, block.keys)


def _split(states: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """By tokens. The pass's padding comes last."""
    return states.split_with_sizes([*sizes, states.shape[2] - sum(sizes)], 2)


def _attend_block(queries: Tensor, seen: Tensor, block: Block, window: int | None) -> Tensor:
    if seen.is_cpu and seen.dtype == _PRODUCT_DTYPE and block.scores <= _FEW_SCORES:
        return _product_attention(queries, seen, block, window)
    return (_causal_attention if block.ancestry is None else _masked_attention)(queries, seen, block, window)


def _product_attention(queries: Tensor, seen: Tensor, block: Block, window: int | None) -> Tensor:
    """In bfloat16 on a CPU, plain products beat the fused kernel, but keep every score in memory."""
    keys, values = seen.unbind()
    (heads, keys_seen, width), size = keys.shape, block.size
    repeats = queries.shape[1] // heads
    bias = block.bias(window, seen.dtype, repeats)
    if (rows := padded_size(size) - size) | (columns := padded_size(keys_seen) - keys_seen):
        queries, keys, values = pad(queries, (0, 0, 0, rows)), *pad(seen, (0, 0, 0, columns))
        bias = pad(bias.view(repeats, size, -1), (0, columns, 0, rows), value=hidden_score(bias.dtype)).flatten(0, 1)
    stacked = queries.reshape(heads, -1, width)  # The heads that share keys, one after another.
    output = stacked.bmm(keys.mT).add_(bias).softmax(-1).bmm(values).view(queries.shape)
    return output[:, :, :size] if rows else output


def _masked_attention(queries: Tensor, seen: Tensor, block: Block, window: int | None) -> Tensor:
    """Heads that share keys are stacked, so that the keys are read once."""
    keys, values = seen.chunk(2)
    bias = block.bias(window, seen.dtype, repeats=queries.shape[1] // keys.shape[1])
    bias = bias.view(1, -1, *bias.shape[-2:])  # The fused kernels take no mask of three dimensions.
    stacked = queries.reshape(1, keys.shape[1], bias.shape[2], -1)
    return scaled_dot_product_attention(stacked, keys, values, bias, scale=1).reshape(queries.shape)


def _causal_attention(queries: Tensor, seen: Tensor, block: Block, window: int | None) -> Tensor:
    """For a long branch. Where the kernel allows it, no mask is ever made."""
    size, keys_seen = queries.shape[2], seen.shape[2]
    dtype = torch.float32 if queries.is_cpu else queries.dtype  # A bfloat16 kernel would be compiled for each length.
    shares_heads = queries.is_cpu or (dtype == torch.bfloat16 and keys_seen <= (window or keys_seen))
    if not shares_heads:  # Of CUDA's kernels, only flash attention takes fewer key heads than query heads.
        seen = seen.repeat_interleave(queries.shape[1] // seen.shape[1], 1)
    implicit = keys_seen <= (window or keys_seen) and (queries.is_cuda or size == keys_seen)
    mask = _causal_mask(size, keys_seen) if implicit else block.bias(window, dtype)
    keys, values = seen.to(dtype).chunk(2)
    output = scaled_dot_product_attention(queries.to(dtype), keys, values, mask, scale=1, enable_gqa=shares_heads)
    return output.to(queries.dtype)


def _causal_mask(size: int, keys_seen: int) -> Tensor:
    """It only names the sizes to the kernel. Made with them, it would also reserve two floats a score on the host."""
    mask = causal_lower_right(0, 0)
    mask.seq_len_q, mask.seq_len_kv = size, keys_seen
    return mask
