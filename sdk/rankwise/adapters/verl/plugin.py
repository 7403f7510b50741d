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
from verl.utils import config as verl_config

from rankwise.adapters.verl import MODES

_REGISTRY_MODULE = "verl.trainer.ppo.v1.trainer_base"
_validate_config = verl_config.validate_config


@functools.wraps(_validate_config)
def validate_config(config: DictConfig, *args: Any, **kwargs: Any) -> Any:
    """verl calls it in the process that the user started, before Ray. It has no other hook there."""
    if "rankwise" in config or str(OmegaConf.select(config, "trainer.v1.trainer_mode")).startswith("gagar"):
        from rankwise.adapters.verl.launch import prepare_launch

        prepare_launch(config)
    return _validate_config(config, *args, **kwargs)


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


verl_config.validate_config = validate_config
if _REGISTRY_MODULE in sys.modules:  # One of VERL_USE_EXTERNAL_MODULES has imported it.
    _register_modes(sys.modules[_REGISTRY_MODULE])
else:
    sys.meta_path.insert(0, _RegistryFinder())
