"""Runs a stock transformers model on token trees, through an attention function registered for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from trainer.trees import Span

TREE_ATTENTION = "rankwise_tree"

# Architectures whose layers mix tokens through plain causal attention alone. Tests compare each with the plain path.
TREE_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

_SHORT_SPAN = 1024


def supports_trees(config: PreTrainedConfig) -> bool:
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    depends_on_batch = rope_type in ("dynamic", "longrope")  # Their frequencies follow the longest position in a pass.
    windowed = getattr(config, "sliding_window", None) is not None
    return config.model_type in TREE_ARCHITECTURES and not windowed and not depends_on_batch


def tree_logits(model: nn.Module, spans: Sequence[Span], wanted: Sequence[int]) -> Tensor:
    """Logits [wanted, vocabulary] at these places of the spans, laid end to end."""

    def padded(values: Sequence[int]) -> Tensor:
        return pad(torch.tensor(values, device=spans[0].nodes.device), (0, _padding(len(values))))

    logits: Tensor = model(
        input_ids=padded([token for span in spans for token in span.tokens])[None],
        position_ids=padded([position for span in spans for position in span.positions])[None],
        logits_to_keep=padded(wanted),
        use_cache=False,
        spans=spans,
    ).logits
    return logits[0, : len(wanted)]


def _padding(size: int) -> int:
    """What brings a size up to one of eight per doubling.

    On a CPU, torch compiles a bfloat16 kernel for each new shape. An endless supply of shapes fragments the heap,
    and a run gets slower with every step.
    """
    return -size % (1 << max(size.bit_length() - 4, 1))


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, spans: Sequence[Span], **options: Any
) -> tuple[Tensor, None]:
    sizes = [len(span.tokens) for span in spans]
    padding = query.shape[2] - sum(sizes)
    # The fused CPU kernel is no faster in bfloat16, and would be compiled anew for each length.
    dtype = torch.float32 if query.is_cpu and not _by_products(query) else value.dtype
    parts = [tensor.to(dtype).split([*sizes, padding], 2) for tensor in (query, key, value)]
    attention = _product_attention if _by_products(query) else _fused_attention
    outputs = []
    with torch.autocast(query.device.type, enabled=False):
        for span, queries, keys, values in zip(spans, *parts, strict=False):
            if span.cache is not None:
                keys, values = span.cache.update(module.layer_idx, span.nodes, span.mask.shape[1], keys, values)
            outputs.append(attention(queries, keys, values, span.mask, options["scaling"]))
    return pad(torch.cat(outputs, 2), (0, 0, 0, padding)).transpose(1, 2).to(value.dtype), None


def _by_products(query: Tensor) -> bool:
    """On a CPU, plain products go backward faster than the fused kernel, but keep every score in memory."""
    return query.is_cpu and torch.is_grad_enabled() and query.shape[2] <= _SHORT_SPAN


def _fused_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if queries.is_cuda:  # With a mask, CUDA's memory-efficient kernel wants as many key heads as query heads.
        keys, values = (tensor.repeat_interleave(queries.shape[1] // keys.shape[1], 1) for tensor in (keys, values))
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=not queries.is_cuda)


def _product_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """For a span without a cache, whose mask is square."""
    size, padding = len(mask), _padding(len(mask))
    queries, keys, values = (pad(tensor, (0, 0, 0, padding)) for tensor in (queries * scale, keys, values))
    bias = torch.where(pad(mask, (0, padding, 0, padding)), 0, torch.finfo(keys.dtype).min / 2).to(keys.dtype)
    stacked = queries.reshape(1, keys.shape[1], -1, keys.shape[3])  # The heads that share keys, one after another.
    weights: Tensor = ((stacked @ keys.mT).unflatten(2, (-1, len(bias))) + bias).softmax(-1)
    return (weights.flatten(2, 3) @ values).view(queries.shape)[:, :, :size]


AttentionInterface.register(TREE_ATTENTION, _attend)
