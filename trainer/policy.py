"""The model that is trained, with its tokenizer. The learner and the local sampler share this one copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase, logging

from trainer.config import ModelConfig
from trainer.cpus import available_cpus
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
    """The model to train, from a checkpoint if one is given."""
    adapts = config.weights == "lora"
    with _explaining("model.name", config.name):
        policy = _load(config.name, None if adapts else checkpoint, config, in_float32=not adapts)
    return _placed(policy, _with_adapter(policy.model, config, checkpoint) if adapts else policy.model)


def load_frozen(name: str, hardware: ModelConfig) -> Policy:
    """A grader's model, on the device and in the precision of `hardware`. An adapter is merged into its base."""
    folder = Path(name).expanduser()
    with _explaining("grader.model", name):
        if not (folder / "adapter_config.json").is_file():
            policy = _load(name, None, hardware, in_float32=False)
            return _placed(policy, policy.model)
        base = str(PeftConfig.from_pretrained(str(folder)).base_model_name_or_path)
        policy = _load(base, None, hardware, in_float32=True)
        merged = PeftModel.from_pretrained(policy.model, folder).merge_and_unload()
        return _placed(policy, merged.to(policy.dtype))


def _load(name: str, weights: Path | None, config: ModelConfig, in_float32: bool) -> Policy:
    logging.disable_progress_bar()
    torch.set_num_threads(config.cpu_threads or available_cpus())
    device = _device(config)
    dtype = _dtype(config, device)
    name = str(folder.resolve()) if (folder := Path(name).expanduser()).is_dir() else name
    shares_prefixes = config.share_prefixes and supports_trees(AutoConfig.from_pretrained(name))
    model = AutoModelForCausalLM.from_pretrained(
        weights or name,
        dtype=torch.float32 if in_float32 else dtype,
        attn_implementation=TREE_ATTENTION if shares_prefixes else None,
    )
    return Policy(model, AutoTokenizer.from_pretrained(name), device, dtype, shares_prefixes)


def _placed(policy: Policy, model: Any) -> Policy:
    """Always in eval mode: dropout would make the learner's probabilities differ from the sampler's."""
    return replace(policy, model=model.to(policy.device).eval())


@contextmanager
def _explaining(setting: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ModelError(
            f'The model "{name}" cannot be loaded. Set {setting} to a causal language model on Hugging Face '
            f"or to a folder on the worker. The loader said: {str(error).partition(chr(10))[0]}"
        ) from None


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
