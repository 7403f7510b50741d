"""What verl loads through its `verl.plugins` entry point, in every process and whether or not a run asks for GAGAR.

So it imports nothing that verl has not loaded already. verl's trainers take seconds to import, and most of its
processes never need them: our modes are registered once verl itself imports its registry.
"""

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from omegaconf import DictConfig, OmegaConf
from verl.utils import device

from rankwise.adapters.verl import MODES

_REGISTRY_MODULE = "verl.trainer.ppo.v1.trainer_base"
_auto_set_device = device.auto_set_device


@functools.wraps(_auto_set_device)
def auto_set_device(config: Any) -> None:
    """verl has no hook for a launch. But each of its programs calls this first, in the user's own process."""
    _auto_set_device(config)
    if not isinstance(config, DictConfig):
        return
    if "rankwise" in config or str(OmegaConf.select(config, "trainer.v1.trainer_mode")).startswith("gagar"):
        from rankwise.adapters.verl.launch import prepare_launch

        prepare_launch(config)


def _build_trainer(config: DictConfig) -> Any:
    from rankwise.adapters.verl.trainer import build_trainer

    return build_trainer(config)


def _register_modes(module: ModuleType) -> None:
    module.TRAINER_REGISTRY.update(dict.fromkeys(MODES, _build_trainer))


class _RegistryLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register_modes(module)


class _RegistryFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != _REGISTRY_MODULE or not (spec := PathFinder.find_spec(name, path)) or not spec.origin:
            return None
        spec.loader = _RegistryLoader(name, spec.origin)
        return spec


device.auto_set_device = auto_set_device
if _REGISTRY_MODULE in sys.modules:  # One of VERL_USE_EXTERNAL_MODULES has imported it.
    _register_modes(sys.modules[_REGISTRY_MODULE])
else:
    sys.meta_path.insert(0, _RegistryFinder())
