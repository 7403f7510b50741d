"""How whoever starts a trainer tells it where the vLLM servers are: in its environment, never in its config."""

import os
from collections.abc import Mapping, Sequence

from rankwise.endpoints import Address

VLLM_URL_VARIABLE, VLLM_KEY_VARIABLE = "RANKWISE_VLLM_URL", "RANKWISE_VLLM_KEY"


def vllm_addresses(environment: Mapping[str, str] = os.environ) -> list[Address]:
    """The running servers that the environment names, with commas between them. They share one key."""
    urls, key = environment.get(VLLM_URL_VARIABLE, ""), environment.get(VLLM_KEY_VARIABLE, "")
    return [Address.checked(url.strip(), key) for url in urls.split(",") if url.strip()]


def vllm_environment(addresses: Sequence[Address]) -> dict[str, str]:
    """Both variables even for no address, so that nothing inherited is used."""
    key = addresses[0].key if addresses else ""
    return {VLLM_URL_VARIABLE: ",".join(address.url for address in addresses), VLLM_KEY_VARIABLE: key}
