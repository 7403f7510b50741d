import hashlib


def derive_seed(*parts: object) -> int:
    """A seed that depends on these parts alone, so that no random state has to survive a restart. Fits in 31 bits."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big") >> 1
