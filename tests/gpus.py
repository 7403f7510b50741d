"""GPUs that exist only on paper, for tests of who gets which."""

import os

from trainer.run.hardware import Gpu


def gpus(count, memory_mb=81920):
    return tuple(Gpu(uuid=f"GPU-{n}abc", index=str(n), name="Paper 80GB", memory_mb=memory_mb) for n in range(count))


def list_gpus(count, folder, monkeypatch):
    """Puts an nvidia-smi on PATH that lists them."""
    rows = "".join(f"{gpu.uuid}, {gpu.index}, {gpu.name}, {gpu.memory_mb}\n" for gpu in gpus(count))
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("RANKWISE_GPU_LOCKS", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
