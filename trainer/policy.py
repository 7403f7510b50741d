"""The model that is trained, with its tokenizer. The learner and the local sampler share this one copy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

from trainer.config import ModelConfig
from trainer.errors import ModelError
from trainer.tree_attention import TREE_ATTENTION, supports_trees


@dataclass(frozen=True)
class Policy:
    model: Any  # A transformers model, or a peft model around one.
    tokenizer: PreTrainedTokenizerBase
    device: torch.device
    dtype: torch.dtype  # Of the arithmetic. Trained weights are float32.
    shares_prefixes: bool  # Whether the model runs on token trees. If so, it runs on nothing else.

    @property
    def context_length(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @property
    def eos_ids(self) -> frozenset[int]:
        """A model may name several, and its tokenizer yet another."""
        named = (self.model.generation_config.eos_token_id, self.tokenizer.eos_token_id)
        return frozenset(i for ids in named for i in (ids if isinstance(ids, list) else [ids]) if i is not None)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def save(self, folder: Path) -> None:
        """Write an adapter that peft loads, or a model that transformers loads."""
        adapter_only = {"save_embedding_layers": False} if isinstance(self.model, PeftModel) else {}
        self.model.save_pretrained(folder, **adapter_only)
        self.tokenizer.save_pretrained(folder)


def load_policy(config: ModelConfig, checkpoint: Path | None = None) -> Policy:
    device = _device(config)
    dtype = _dtype(config, device)
    name = str(folder.resolve()) if (folder := Path(config.name).expanduser()).is_dir() else config.name
    try:
        shares_prefixes = config.share_prefixes and supports_trees(AutoConfig.from_pretrained(name))
        tokenizer = AutoTokenizer.from_pretrained(name)
        model: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint if checkpoint and config.weights == "full" else name,
            dtype=dtype if config.weights == "lora" else torch.float32,
            attn_implementation=TREE_ATTENTION if shares_prefixes else None,
        )
    except (OSError, ValueError) as error:
        raise ModelError(
            f'The model "{config.name}" cannot be loaded. Set model.name to a causal language model on Hugging Face '
            f"or to a folder on the worker. The loader said: {str(error).partition(chr(10))[0]}"
        ) from None

    if config.weights == "lora":
        model = _with_adapter(model, config, checkpoint)
    # Always in eval mode: dropout would make the learner's probabilities differ from the sampler's.
    return Policy(model.to(device).eval(), tokenizer, device, dtype, shares_prefixes)


def _with_adapter(model: Any, config: ModelConfig, checkpoint: Path | None) -> Any:
    if checkpoint:
        adapted: Any = PeftModel.from_pretrained(model, checkpoint, is_trainable=True)
    else:
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=config.lora_rank, lora_alpha=config.lora_alpha, target_modules="all-linear"
        )
        adapted = get_peft_model(model, lora)
    for module in adapted.modules():
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False  # peft would widen inputs only for autocast to narrow them again.
    return adapted


def _device(config: ModelConfig) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise ModelError('model.device is "cuda", but torch finds no GPU here. Set it to "auto" or "cpu".')
    return torch.device("cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu")


def _dtype(config: ModelConfig, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return torch.bfloat16 if config.precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32
