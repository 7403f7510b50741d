"""GAGAR in slime: --custom-reward-post-process-path rankwise.adapters.slime.gagar

The hook replaces slime's normalisation of rewards, so what it returns are the advantages. Options are read from the
key `rankwise` of the file that --custom-config-path names.
"""

from importlib import import_module

_MODULES = {"gagar": "hooks", "log_evaluation": "hooks", "log_dropped": "hooks", "forward": "curves"}


def __getattr__(name: str) -> object:
    """A process that imports `hooks` writes to the run, which a training actor that asks for `forward` must not."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
