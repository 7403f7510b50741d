"""A rough estimate of a run's peak memory, from the sizes in its model's config.json. It needs no torch."""

from dataclasses import dataclass

from pydantic import AliasChoices, Field

from rankwise.records import Record
from trainer.config import RunConfig

GB = 2**30
RUNTIME_BYTES = 1 * GB  # Libraries, kernels and one chunk of logits.


class ModelShape(Record):
    """Of a decoder with gated feed-forward layers, as nearly all recent ones are."""

    vocab_size: int = Field(gt=0)
    hidden_size: int = Field(gt=0)
    intermediate_size: int = Field(gt=0)
    num_hidden_layers: int = Field(gt=0)
    num_attention_heads: int = Field(gt=0)
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    experts: int = Field(1, validation_alias=AliasChoices("num_experts", "num_local_experts", "n_routed_experts"))
    num_experts_per_tok: int = 1
    moe_intermediate_size: int | None = None

    @property
    def query_size(self) -> int:
        return self.num_attention_heads * (self.head_dim or self.hidden_size // self.num_attention_heads)

    @property
    def key_size(self) -> int:
        return self.query_size * (self.num_key_value_heads or self.num_attention_heads) // self.num_attention_heads

    @property
    def expert_size(self) -> int:
        return self.moe_intermediate_size or self.intermediate_size

    @property
    def parameters(self) -> int:
        layer = 2 * (self.query_size + self.key_size) + 3 * self.expert_size * self.experts
        embeddings = self.vocab_size * (1 if self.tie_word_embeddings else 2)
        return self.hidden_size * (self.num_hidden_layers * layer + embeddings)

    def adapter_parameters(self, rank: int) -> int:
        attention = 4 * self.hidden_size + 2 * (self.query_size + self.key_size)
        feed_forward = 3 * (self.hidden_size + self.intermediate_size) if self.experts == 1 else 0
        return rank * self.num_hidden_layers * (attention + feed_forward)


@dataclass(frozen=True)
class Estimate:
    """In GiB."""

    weights: float  # In one learner process, with gradients and the optimiser.
    activations: float  # Likewise, for a rollout that reaches agent.max_tokens.
    sampler_weights: float
    cache: float  # If every rollout in flight reached agent.max_tokens, and shared nothing.

    @property
    def learner(self) -> float:
        return self.weights + self.activations + RUNTIME_BYTES / GB


def estimate(config: RunConfig, shape: ModelShape) -> Estimate:
    """A precision of auto is taken for bfloat16."""
    width, layers = 4 if config.model.precision == "float32" else 2, shape.num_hidden_layers
    per_trained = 16 + 4 * bool(config.update.kl_weight)  # The weight, its gradient, two moments, and the reference.
    shards = config.parallel.processes if config.parallel.strategy == "fsdp2" else 1
    if config.model.weights == "lora":
        weights = shape.parameters * width + shape.adapter_parameters(config.model.lora_rank) * per_trained
    else:
        weights = shape.parameters * (per_trained + 2 * (width == 2 and shards == 1))  # With autocast's narrow copy.
    gathered = 2 * shape.vocab_size * shape.hidden_size * (2 * width if config.model.weights == "full" else width)

    layer = 4 * shape.expert_size * shape.num_experts_per_tok + 8 * shape.hidden_size + 4 * shape.query_size
    kept = 2 * layer + layers * shape.hidden_size if config.update.activation_checkpointing else layers * layer
    tokens = max(config.update.micro_batch_tokens, config.agent.max_tokens)
    in_flight = max(config.sampling.concurrent_rollouts, config.sampling.group_size) * config.agent.max_tokens
    return Estimate(
        weights=(weights / shards + gathered * (shards > 1)) / GB,
        activations=tokens * kept * width / GB,
        sampler_weights=shape.parameters * width / GB,
        cache=in_flight * layers * 2 * shape.key_size * width / GB,
    )
