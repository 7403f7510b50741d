"""Asks Hugging Face whether a model can be loaded, and how large it is."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from django.core.cache import cache
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HFValidationError, RepositoryNotFoundError

from trainer.run.memory import ModelShape

TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Answer:
    problem: str = ""  # The hub said no.
    doubt: str = ""  # The hub said nothing of use.


def look_up(name: str) -> Answer:
    key = f"model:{hashlib.sha256(name.encode()).hexdigest()}"
    return cast(Answer, cache.get_or_set(key, lambda: _ask(name), timeout=60))


def shape_of(name: str, *, ask_hub: bool) -> ModelShape | None:
    """None for a model that is out of reach, or of a kind whose size cannot be told from its config."""
    try:
        if not (file := Path(name).expanduser() / "config.json").is_file():
            fetch = ask_hub and look_up(name) == Answer()
            file = Path(hf_hub_download(name, "config.json", etag_timeout=TIMEOUT_SECONDS, local_files_only=not fetch))
        values = json.loads(file.read_bytes())
        return ModelShape.model_validate(values | values.get("text_config", {}))
    except Exception:  # The estimate is a courtesy, and the hub's client has errors of many kinds.
        return None


def _ask(name: str) -> Answer:
    try:
        if not isinstance(try_to_load_from_cache(name, "config.json"), str):
            get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=TIMEOUT_SECONDS)
    except HFValidationError:
        return Answer("Give a name on Hugging Face, as owner/model, or the full path of a folder.")
    except GatedRepoError:
        return Answer(f"{name} is gated. Accept its terms on Hugging Face, and start Rankwise with HF_TOKEN set.")
    except RepositoryNotFoundError:
        return Answer(f"Hugging Face has no model named {name}. If it is private, start Rankwise with HF_TOKEN set.")
    except EntryNotFoundError:
        return Answer(f"{name} has no config.json, so transformers cannot load it.")
    except Exception:  # Offline, slow or behind a proxy, each with errors of its own.
        return Answer(doubt=f"Hugging Face did not confirm that {name} exists. Check its spelling before you launch.")
    return Answer()
