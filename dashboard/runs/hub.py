"""Asks Hugging Face whether a model can be loaded."""

import hashlib
from dataclasses import dataclass
from typing import cast

from django.core.cache import cache
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HFValidationError, RepositoryNotFoundError

TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Answer:
    problem: str = ""  # The hub said no.
    doubt: str = ""  # The hub said nothing of use.


def look_up(name: str) -> Answer:
    key = f"model:{hashlib.sha256(name.encode()).hexdigest()}"
    return cast(Answer, cache.get_or_set(key, lambda: _ask(name), timeout=60))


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
