"""Where a grader's or a sampler's server is. Address and key reach a trainer in its environment, never in a config."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from typing_extensions import Self

from rankwise.errors import ConfigError

URL_VARIABLE, KEY_VARIABLE = "OPENAI_BASE_URL", "OPENAI_API_KEY"

_MIN_SECRET = 8  # A shorter key is a placeholder, such as "EMPTY", and may be a word in any answer.
MASK = "…"
# A user and password, a query, and any part of the path that is long enough to be a token.
_SECRET_PARTS = re.compile(r"(?<=://)[^/?#]+(?=@)|(?<=[?#]).+|(?<=[^/]/)[^/?#]{16,}")


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def masked_url(url: str) -> str:
    """The address without the parts that may be secret."""
    return _SECRET_PARTS.sub(MASK, url)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    key: str = field(default="", repr=False)

    @classmethod
    def checked(cls, url: str, key: str = "") -> Self:
        if not (key.isascii() and key.strip().isprintable()):
            raise ConfigError("An endpoint's key may hold only plain characters.")
        if not is_http_url(url):
            raise ConfigError("An endpoint needs a whole address, such as http://127.0.0.1:8000/v1.")
        return cls(url, key.strip())

    @classmethod
    def from_environment(cls, name: str) -> Self:
        if not (url := os.environ.get(URL_VARIABLE)):
            raise ConfigError(
                f'The endpoint "{name}" has no address. Set {URL_VARIABLE}, and {KEY_VARIABLE} if needed.'
            )
        return cls.checked(url, os.environ.get(KEY_VARIABLE, ""))

    @property
    def environment(self) -> dict[str, str]:
        """Both variables, so that a key which the process inherited is never sent to this address."""
        return {URL_VARIABLE: self.url, KEY_VARIABLE: self.key}

    def redact(self, text: str) -> str:
        """Hides the secrets in an error's text: servers quote a refused key, and an unknown path."""
        of_url = [piece for part in _SECRET_PARTS.findall(self.url) for piece in re.split("[:&=]", part)]
        return _hide([self.key, *of_url], text)

    def without_key(self, text: str) -> str:
        """Hides the key in an answer. A long part of the address stays, since it may be the model's name."""
        return _hide([self.key], text)


def _hide(secrets: Sequence[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET:
            text = text.replace(secret, "[key]")
    return text
