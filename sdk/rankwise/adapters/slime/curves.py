"""slime's own curves. It has no hook for them, so the function that sends them to wandb is wrapped.

The rollout manager alone writes to the run. Training actors hand it their points through a queue in Ray.
"""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import cache, wraps
from importlib import import_module
from typing import Any, SupportsFloat

logger = logging.getLogger("rankwise")

_TRACKING_MODULES = ("slime.observability.logging_utils", "slime.utils.logging_utils")  # After 0.3.1, and in it.


def listen(name: str, listener: Callable[..., None]) -> None:
    """Has one of slime's tracking functions call the listener too. Outside slime's processes it does nothing."""
    for module in filter(None, map(sys.modules.get, _TRACKING_MODULES)):
        setattr(module, name, _followed_by(getattr(module, name), listener))


def forward(args: Namespace) -> None:
    """For --custom-megatron-init-path. It sends a training actor's curves, such as loss and entropy, to the run."""
    listen("log", _send)


def forwarded(args: Namespace) -> list[tuple[dict[str, float], int]]:
    """The points that training actors have sent since the last call, each set with its step in the dashboard."""
    if not args.custom_megatron_init_path:
        return []
    try:
        return list(_queue().get_nowait_batch(_queue().size()))
    except Exception as error:
        logger.warning("The training actors' curves could not be read: %r", error)
        return []


def points_of(metrics: Mapping[str, Any], step_key: str) -> dict[str, float]:
    return {key: float(value) for key, value in metrics.items() if key != step_key and isinstance(value, SupportsFloat)}


def _send(args: Namespace, metrics: Mapping[str, Any], step_key: str) -> None:
    try:
        _queue().put_nowait((points_of(metrics, step_key), _rollout_id(args, metrics[step_key], step_key) + 1))
    except Exception as error:
        logger.warning("This actor's curves could not be sent to Rankwise: %r", error)


def _rollout_id(args: Namespace, step: int, step_key: str) -> int:
    """slime counts some curves in updates, of which a batch of rollouts may give several."""
    if step_key == "rollout/step" and not args.wandb_always_use_train_step:
        return step
    rollouts, update = int(args.rollout_batch_size * args.n_samples_per_prompt), int(args.global_batch_size)
    return step // (rollouts // update) if step_key == "train/step" else -(-step * update // rollouts)


@cache
def _queue() -> Any:
    """The manager asks for it first, so it outlives training actors that are released between steps."""
    options = {"name": "rankwise-curves", "get_if_exists": True, "num_cpus": 0}
    return import_module("ray.util.queue").Queue(actor_options=options)


def _followed_by(function: Callable[..., None], listener: Callable[..., None]) -> Callable[..., None]:
    @wraps(function)
    def both(*arguments: Any, **keywords: Any) -> None:
        function(*arguments, **keywords)
        listener(*arguments, **keywords)

    return both
