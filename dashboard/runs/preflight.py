"""Finds, before launch, what would end a run minutes later."""

import hashlib
import os
from pathlib import Path
from typing import cast

from django.core.cache import cache
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HFValidationError, RepositoryNotFoundError

from dashboard.runs import workers
from dashboard.tasksets import catalog
from dashboard.tasksets.models import TaskSet
from trainer.config import RunConfig

HUB_TIMEOUT_SECONDS = 2


def problems(config: RunConfig, *, ask_hub: bool = True) -> dict[str, str]:
    """What forbids a launch, by setting."""
    found = _unknown_sets(config) or _unfit_sets(config)
    if not config.model.name.isprintable():
        found["model.name"] = "A model's name cannot hold control characters."
    elif ask_hub and not _is_folder(config.model.name) and (problem := _hub_problem(config.model.name)):
        found["model.name"] = problem
    return found


def warnings(config: RunConfig) -> list[str]:
    """What may be put right after the launch, or cannot be judged from this machine."""
    found = [workers.obstacle(config)]
    if _is_folder(name := config.model.name) and not _exists(name):
        found.append(f"The server has no folder {name}. The run fails unless the worker's machine has it.")
    return [warning for warning in found if warning]


def _unknown_sets(config: RunConfig) -> dict[str, str]:
    known = catalog.names()
    return {
        setting: f'No task set is named "{name}". Upload it, or choose from: {", ".join(known)}.'
        for setting, names in (("tasks.train", config.tasks.train), ("tasks.held_out", config.tasks.held_out))
        for name in names
        if name not in known
    }


def _unfit_sets(config: RunConfig) -> dict[str, str]:
    found = {}
    train = set(config.tasks.train)
    undemonstrated = TaskSet.objects.filter(name__in=train, has_demonstrations=False)
    if config.warm_start.steps and undemonstrated.count() == len(train):
        found["warm_start.steps"] = "The warm start needs demonstrations, and these tasks have none. Set it to 0."
    untargeted = TaskSet.objects.filter(name__in={*train, *config.tasks.held_out}, has_targets=False).first()
    if config.agent.mode == "single_turn" and untargeted:
        found["agent.mode"] = f'Some tasks of {untargeted} name no "target" file for an answer. Choose multi_turn.'
    return found


def _is_folder(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or _exists(name)


def _exists(name: str) -> bool:
    try:
        return Path(name).expanduser().is_dir()
    except (OSError, RuntimeError):  # A name too long for a path, or the home of nobody.
        return False


def _hub_problem(name: str) -> str:
    key = f"model:{hashlib.sha256(os.fsencode(name)).hexdigest()}"
    return cast(str, cache.get_or_set(key, lambda: _ask_hub(name), timeout=60))


def _ask_hub(name: str) -> str:
    try:
        if not isinstance(try_to_load_from_cache(name, "config.json"), str):
            get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=HUB_TIMEOUT_SECONDS)
    except HFValidationError:
        return "Give a name on Hugging Face, as owner/model, or the full path of a folder."
    except GatedRepoError:
        return f"{name} is gated. Accept its terms on Hugging Face, and start Rankwise with HF_TOKEN set."
    except RepositoryNotFoundError:
        return f"Hugging Face has no model named {name}. If it is private, start Rankwise with HF_TOKEN set."
    except EntryNotFoundError:
        return f"{name} has no config.json, so transformers cannot load it."
    except Exception:  # Offline, slow or behind a proxy: the hub's silence says nothing about the model.
        return ""
    return ""
