"""Turns a checkpoint's weights into a model that needs no peft, and measures how close the two are."""

from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import AutoModelForCausalLM, logging

from rankwise.errors import ModelError
from trainer.model.adapters import merged_weights

_PROBE_TOKENS = 32
_TOLERANCE = 1e-3  # As a share of the largest logit. Merging in float32 only reorders sums, which stays far below it.


def merged_model(checkpoint: Path, base: str, dtype: torch.dtype) -> tuple[Any, float]:
    """The model, and the largest difference between its logits and the checkpoint's. Full weights have no `base`."""
    logging.disable_progress_bar()
    model = _loaded(base or str(checkpoint))
    try:
        adapted = PeftModel.from_pretrained(model, checkpoint, torch_device="cpu") if base else None
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f'The adapter was not trained on the model "{base}". The loader said: {cause}') from None
    before = _logits(model)
    if adapted is not None:
        with torch.no_grad():
            for name, weight in merged_weights(model, dtype, whole=lambda weight: weight):
                model.get_submodule(name.removesuffix(".weight")).weight.copy_(weight)
        model = adapted.unload()
    for weight in model.parameters():  # Buffers, such as rotary frequencies, keep their precision.
        weight.data = weight.data.to(dtype)
    gap = (_logits(model) - before).abs().max().item()
    if dtype == torch.float32 and not gap <= _TOLERANCE * before.abs().max().item():
        raise ModelError(f"The merged model's logits differ from the checkpoint's by {gap:.3g}, so it is not written.")
    return model, gap


def _loaded(name: str) -> Any:
    try:
        return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(
            f'The model "{name}" cannot be loaded. If it has moved, name its place with `rankwise export --base`. '
            f"The loader said: {str(error).partition(chr(10))[0]}"
        ) from None


@torch.no_grad()
def _logits(model: Any) -> Tensor:
    size = model.get_input_embeddings().num_embeddings
    ids = torch.randint(size, (1, _PROBE_TOKENS), generator=torch.Generator().manual_seed(0))
    logits: Tensor = model(ids).logits.float()
    return logits
