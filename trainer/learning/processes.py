"""The processes that `accelerate launch` started, and a model spread over them.

The main process runs the whole loop. The others only hold a learner, and do with it what the main one announces.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from trainer.config import RunConfig
from trainer.model.policy import device_of

_IDLE_LIMIT = timedelta(days=30)  # The others wait out whole rounds of sampling, which NCCL would take for a hang.


class Processes:
    def __init__(self, config: RunConfig) -> None:
        ddp = DistributedDataParallelKwargs(
            broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=True
        )
        self._accelerator = Accelerator(cpu=device_of(config.model).type == "cpu", kwargs_handlers=[ddp])
        self.count: int = self._accelerator.num_processes
        self.index: int = self._accelerator.process_index
        self._shards = self.count > 1 and config.parallel.strategy == "fsdp2"
        self._recomputes = config.update.activation_checkpointing
        self._gloo = distributed.new_group(backend="gloo", timeout=_IDLE_LIMIT) if self.count > 1 else None

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def announce(self, message: Any = None) -> Any:
        """Returns the main process's message, in every process."""
        box = [message]
        if self._gloo:
            distributed.broadcast_object_list(box, src=0, group=self._gloo)
        return box[0]

    def sum(self, values: Sequence[float]) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        if self._gloo:
            distributed.all_reduce(totals, group=self._gloo)
        return totals.tolist()

    def spread(self, model: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Move it to the devices. A backward pass through the result averages gradients over the processes."""
        layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
        for layer in layers if self._recomputes else ():
            # transformers' own switch works only in training mode, which would also turn dropout on.
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        if not self._shards:
            prepared: nn.Module = self._accelerator.prepare_model(model)
            return prepared
        # accelerate's FSDP plug-in refuses a CPU, so it could not be tested there. This is the call that it makes.
        mesh = init_device_mesh(self._accelerator.device.type, (self.count,))
        # Gathered in float32, each layer would leave autocast's narrow copy behind for the backward pass.
        precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for module in (*layers, model):
            fully_shard(module, mesh=mesh, reshard_after_forward=True, mp_policy=precision)
        return model

    def accumulating(self, model: nn.Module, is_last: bool) -> AbstractContextManager[Any]:
        """DDP exchanges gradients after the last micro-batch. FSDP2 does so after each, to keep only its shard."""
        return nullcontext() if is_last or self._shards else self._accelerator.no_sync(model)

    def dismiss(self) -> None:
        self.announce(None)
        self.leave()

    def leave(self) -> None:
        """NCCL may wait here for every process."""
        if self._gloo:
            distributed.destroy_process_group()


def whole(tensor: Tensor) -> Tensor:
    """A tensor that may be sharded, in one piece. Every process must ask for the same ones in the same order."""
    tensor = tensor.detach()
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def placed_like(weight: Tensor, tensor: Tensor) -> Tensor:
    """The part of a whole tensor that goes with this process's part of `weight`."""
    if isinstance(weight, DTensor):
        return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return tensor.to(weight.device)
