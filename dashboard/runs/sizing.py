"""The memory estimate of the form, held against the GPUs of the workers that are online."""

from dataclasses import dataclass

from dashboard.runs import hub, workers
from trainer.config import RunConfig
from trainer.run.hardware import Machine, misfit, needs_of
from trainer.run.memory import Estimate, estimate


@dataclass(frozen=True)
class Sizing:
    parameters: int
    estimate: Estimate
    warning: str


def size_up(config: RunConfig, *, ask_hub: bool) -> Sizing | None:
    if (shape := hub.shape_of(config.model.name, ask_hub=ask_hub)) is None:
        return None
    needed = estimate(config, shape)
    fitting = [worker for worker in workers.online() if not misfit(config, "train", worker.machine)]
    shortfalls = [(worker, _shortfall(config, needed, worker.machine)) for worker in fitting]
    warning = "This may not fit on {}: {}".format(*shortfalls[0]) if fitting and all(s for _, s in shortfalls) else ""
    return Sizing(shape.parameters, needed, warning)


def _shortfall(config: RunConfig, needed: Estimate, machine: Machine) -> str:
    needs = needs_of(config, "train", machine)
    if not needs.gpus or not (memory := min(gpu.memory_mb for gpu in machine.gpus) / 1024):
        return ""
    if needs.servers:
        share = memory * (config.vllm.own_gpu_share if needs.server_gpus else config.vllm.shared_gpu_share)
        if needed.sampler_weights / config.vllm.tensor_parallel > share:
            return f"vLLM gets {share:.0f} GB of each GPU. Give it a larger share, or raise vllm.tensor_parallel."
        memory -= 0 if needs.server_gpus else share
    elif not config.vllm.endpoint:
        memory -= needed.sampler_weights
    if needed.learner > memory:
        return f"the learner has {max(memory, 0):.0f} GB of each GPU. Try activation checkpointing, LoRA or fsdp2."
    return ""
