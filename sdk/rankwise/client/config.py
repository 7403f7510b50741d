"""Turns any trainer's settings into JSON, and keeps secrets out of them and out of a run's texts."""

import dataclasses
import math
import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, JsonValue

from rankwise.endpoints import MASK
from rankwise.records import encodable

MAX_DEPTH, MAX_ITEMS, MAX_CHARACTERS = 12, 2000, 20_000

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?<![a-z])(?:secrets?|credentials?|auth|authorization|bearer|cookies?|webhook|dsn)(?![a-z])"
    r"|pass(?:word|wd|phrase)|(?:api|access|private|secret|license|master|subscription|wandb) ?keys?(?![a-z])"
    r"|(?:api|access|auth|hf|hub|refresh|session|github|slack|bot|write) ?tokens?$|(?:db|smtp|redis) (?:pass|pwd)$"
)
_VOCABULARY_NAME = re.compile(r"(?:eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|image|video|think) tokens?$")
_SPECIAL_TOKEN = re.compile(r"\s*[<\[].*[>\]]\s*|.{0,3}", re.DOTALL)
_COLUMN = re.compile(r"[a-z_./]{0,32}")
_HARMLESS = re.compile(r".{0,7}|[a-z]{,12}|/.*")
_SECRET_TEXT = re.compile(
    r"(?<=://)(?:[^\s/]+|[^\s/:]+:(?!\d+/)[^\s@]{1,256})(?=@)"  # A user and a password.
    r"|(?<=[?&]sig=)[^\s&]+|(?<=[Ss]ignature=)[^\s&]+|(?<=[?&]key=)[^\s&]+|(?<=hooks\.slack\.com/)\S+"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|\b(?:hf_|gh[pousr]_|AKIA)[A-Za-z\d]{16,}|\b(?:sk-|github_pat_|xox[a-z]-)[\w-]{20,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
# As in a command, a query, a repr or JSON. The value is only looked at, since it may hold a setting itself.
_SETTING = re.compile(r"""(?<![\w-])(--[\w.-]{1,80} +|[\w.-]{1,80}(?:=|["']: *))["']?(?=([^\s"'&,;)]{1,4096}))""")


def plain_config(config: object) -> dict[str, JsonValue]:
    """From a mapping, a dataclass, a namespace or a pydantic model. Raises TypeError for what has no settings."""
    settings = _settings_of(config)
    if settings is None:
        settings = vars(config)
    return _plain_settings(settings, known_secrets(), ())


def without_secrets(text: str) -> str:
    return _hide(text, known_secrets())


def is_secret(name: str, value: object) -> bool:
    """A name that ends in "token" or "key" is a secret's unless the value shows otherwise, as `eos_token`'s does."""
    if value is None or isinstance(value, bool):
        return False
    words = " ".join(_WORD.findall(name)).lower()
    if _SECRET_NAME.search(words):
        return True
    if isinstance(value, str) and words.endswith("token"):
        return not (_VOCABULARY_NAME.search(words) or _SPECIAL_TOKEN.fullmatch(value) or _is_count(value))
    return isinstance(value, str) and words.split()[-1:] == ["key"] and not _COLUMN.fullmatch(value)


def _is_count(text: str) -> bool:
    return text.lower() in ("true", "false", "none") or (text.isdigit() and len(text) < 8)


def known_secrets() -> list[str]:
    """Those in the environment. A plain word or a path is none, and may stand in any text."""
    found = [value.strip() for name, value in os.environ.items() if is_secret(name, value)]
    return sorted((value for value in found if not _HARMLESS.fullmatch(value)), key=len, reverse=True)


def masked(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _hide(text: str, secrets: Sequence[str]) -> str:
    text = _SECRET_TEXT.sub(MASK, masked(text, secrets))
    for setting in reversed(list(_SETTING.finditer(text))):
        if is_secret(setting[1], setting[2]):
            text = text[: setting.start(2)] + MASK + text[setting.end(2) :]
    return encodable(text)


def _settings_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    return value.to_dict() if hasattr(value, "to_dict") and not isinstance(value, type) else None


def _plain_settings(
    settings: Mapping[Any, Any], secrets: Sequence[str], within: tuple[int, ...]
) -> dict[str, JsonValue]:
    plain = {}
    for key in list(settings)[:MAX_ITEMS]:
        try:
            if not is_secret(str(key), value := settings[key]):
                plain[_hide(str(key), secrets)] = _plain(value, secrets, within)
        except Exception:  # OmegaConf, for one, raises for a value that is missing or cannot be resolved.
            plain[_hide(str(key), secrets)] = None
    return plain


def _plain(value: Any, secrets: Sequence[str], within: tuple[int, ...]) -> JsonValue:
    if isinstance(value, Enum):
        value = value.value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in within or len(within) >= MAX_DEPTH:
        return MASK
    if (settings := _settings_of(value)) is not None:
        return _plain_settings(settings, secrets, (*within, id(value)))
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        items = [_plain(item, secrets, (*within, id(value))) for item in list(value)[:MAX_ITEMS]]
        return [MASK if _is_secret_option(before, item) else item for before, item in pairwise([None, *items])]
    if callable(value) or not _has_text(type(value)):
        return str(getattr(value, "__name__", type(value).__name__))  # Its repr may show anything that it holds.
    return _hide(str(value), secrets)[:MAX_CHARACTERS]


def _has_text(kind: Any) -> bool:
    return kind.__str__ is not object.__str__ or kind.__module__ == "torch"


def _is_secret_option(option: JsonValue, value: JsonValue) -> bool:
    return isinstance(option, str) and option.startswith("--") and "=" not in option and is_secret(option, value)
