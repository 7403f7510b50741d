"""Reads an image's manifest before a pull, since a layer may name any address, which the engine would then ask."""

import hashlib
import json
import re
from typing import Any

import httpx

from trainer.environments.downloads import DownloadError, HostError
from trainer.tasks.origins import DOCKER_HUB

_KINDS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_SECONDS, _MAX_PLATFORMS = 30, 32


def pinned(source: str, scheme: str) -> str:
    """The image's name with its digest, so that what is pulled is what was read. Raises DownloadError."""
    registry, _, rest = source.partition("/")
    tagged, _, digest = rest.partition("@")
    path, _, tag = tagged.partition(":")
    host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
    base, accepted = f"{scheme}://{host}/v2/{path}/manifests/", {"Accept": ", ".join(_KINDS)}
    try:
        # With an `auth` of its own, httpx leaves ~/.netrc alone.
        with httpx.Client(base_url=base, headers=accepted, timeout=_SECONDS, auth=httpx.Auth()) as client:
            found, parts = _read(client, digest or tag or "latest")
            if len(parts) > _MAX_PLATFORMS or any(_read(client, part)[1] for part in parts):
                raise DownloadError("Its manifest lists too many others. An admin must be the first to use it.")
    except httpx.RequestError as error:
        raise HostError(f"{host} does not answer: {error}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DownloadError("Its manifest cannot be read.") from None
    return f"{registry}/{path}@{found}"


def _read(client: httpx.Client, reference: str) -> tuple[str, list[str]]:
    """A manifest's digest, and those of the manifests for Linux that it lists."""
    if not re.fullmatch(r"\w[\w.-]*|sha256:[0-9a-f]{64}", reference):
        raise ValueError(reference)
    reply = client.get(f"./{reference}")
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
    if reply.status_code == 401 and "://" in challenge.get("realm", ""):  # Public images too need a token.
        granted = client.get(challenge.pop("realm"), params=challenge)
        if token := re.search(r'"(?:access_)?token"\s*:\s*"([\w.=+/-]+)"', granted.text):
            client.headers["Authorization"] = f"Bearer {token[1]}"
            reply = client.get(f"./{reference}")
    if reply.status_code == 429:
        raise HostError("The registry's limit on pulls without a login is reached. Try again later.")
    if not reply.is_success:
        fix = "Check its name. If it is private, an admin must be the first to use it."
        raise DownloadError(f"The registry answers {reply.status_code} {reply.reason_phrase}. {fix}")
    listed = json.loads(reply.content, object_pairs_hook=_fields).get("manifests") or []
    parts = [one["digest"] for one in listed if one.get("platform", {}).get("os") not in ("windows", "unknown")]
    return f"sha256:{hashlib.sha256(reply.content).hexdigest()}", parts


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The engines read JSON as Go does, which ignores the case of a key, and merges keys that repeat."""
    fields = {key.casefold(): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise ValueError("A key repeats.")
    if fields.get("urls"):
        raise DownloadError("It has layers outside its registry. An admin must be the first to use it.")
    return fields
