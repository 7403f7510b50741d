"""A decoder layer's parts as transformers computes them, in fewer passes over memory and keeping less of it.

They are only for the architectures that run on token trees, whose layers are all variants of Llama's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from trainer.model.adapters import project
from trainer.model.packed import PackedLinears
from trainer.model.stacks import Stack
from trainer.model.tree_attention import attend
from trainer.model.trees import Span

# Only the name matters: for an attention that is not its own, transformers makes no mask of tokens by tokens.
TREE_ATTENTION = "rankwise_tree"
AttentionInterface.register(TREE_ATTENTION, attend)


def use_tree_layers(model: nn.Module) -> None:
    """From now on the model runs only through `tree_states`."""
    forwards: dict[str, Any] = {"Attention": _attention, "RotaryEmbedding": _angles, "MLP": _mlp, "RMSNorm": _norm}
    for module in model.modules():
        for kind, forward in forwards.items():
            if type(module).__name__.endswith(kind):
                module.forward = partial(forward, module)


def _attention(
    module: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    spans: Sequence[Span],
    stack: Stack | None,
    **_: object,
) -> tuple[Tensor, None]:
    projected = _project(hidden_states, module.q_proj, module.k_proj, module.v_proj)
    query, key, value = (states.unflatten(-1, (-1, module.head_dim)) for states in projected)
    if hasattr(module, "q_norm"):
        query, key = module.q_norm(query), module.k_norm(key)
    if getattr(module, "use_rope", True):
        query, key = _rotated(query, *position_embeddings), _rotated(key, *position_embeddings)
    query, key, value = (states.transpose(1, 2) for states in (query * module.scaling, key, value))
    return module.o_proj(attend(query, key, value, spans, stack, module.layer_idx, _window(module)).flatten(2)), None


def _project(inputs: Tensor, *layers: Any) -> list[Tensor]:
    packed: PackedLinears | None = getattr(layers[0], "packed", None)
    return packed(inputs) if packed else project(inputs, *layers)


def _angles(rotary: Any, states: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Both are [1, tokens, 1, head size]. The sines take the signs of the rotation here, once for all layers."""
    cos, sin = type(rotary).forward(rotary, states, position_ids)
    sin[..., : sin.shape[-1] // 2].neg_()
    return cos[:, :, None], sin[:, :, None]


def _rotated(states: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return (states * cos).addcmul_(states.roll(states.shape[-1] // 2, -1), signed_sin)


def _window(attention: Any) -> int | None:
    """Mistral's layers all have the one of its config. Llama has none, whatever its config says."""
    holder = attention.config if attention.config.model_type in ("mistral", "mixtral") else attention
    return getattr(holder, "sliding_window", None)


def _mlp(module: Any, states: Tensor) -> Tensor:
    gate, up = _project(states, module.gate_proj, module.up_proj)
    outputs: Tensor = module.down_proj(module.act_fn(gate) * up)
    return outputs


def _norm(norm: Any, states: Tensor) -> Tensor:
    epsilon = norm.variance_epsilon
    normalised = _Normalise.apply(states, epsilon) if states.requires_grad else _normalised(states, epsilon)[0]
    outputs: Tensor = norm.weight * normalised
    return outputs


def _normalised(states: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    wide = states.float()
    lengths = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    scales = torch.full_like(lengths, epsilon).addcmul_(lengths, lengths, value=1 / wide.shape[-1]).rsqrt_()
    return (wide * scales).to(states.dtype), scales


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, epsilon: float) -> Tensor:
        outputs, scales = _normalised(states, epsilon)
        context.save_for_backward(outputs, scales)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        outputs, scales = context.saved_tensors
        gradient, wide = gradients[0].float(), outputs.float()
        along = (gradient * wide).mean(-1, keepdim=True)
        return torch.addcmul(gradient, wide, along, value=-1).mul_(scales).to(outputs.dtype), None
