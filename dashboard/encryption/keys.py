"""The key of stored secrets, and how it gets from the server to a worker that has only the database and the broker.

Each data folder derives that key and a key pair from its RANKWISE_SECRET_KEY. A worker stores its public key, and the
server encrypts its own key for it. So reading the database opens nothing. Whoever can write to it while the server
runs can ask as a worker does, just as they could point an endpoint at an address of their own.
"""

import base64

from cryptography.fernet import Fernet
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from dashboard.encryption.models import SharedKey

_HPKE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def own_key() -> Fernet:
    return Fernet(_own_key_bytes())


def shared_key() -> Fernet | None:
    """The server's key, once the server has encrypted it for this data folder."""
    row = SharedKey.objects.filter(recipient=_public_key()).exclude(sealed=b"").first()
    return Fernet(_HPKE.decrypt(bytes(row.sealed), _private_key())) if row else None


def ask_for_key() -> None:
    SharedKey.objects.get_or_create(recipient=_public_key())


def share_key() -> None:
    """Answers the workers that have asked, and again those that hold a key which the server had before."""
    for row in SharedKey.objects.exclude(sender=_public_key()):
        recipient = X25519PublicKey.from_public_bytes(bytes.fromhex(row.recipient))
        row.sender, row.sealed = _public_key(), _HPKE.encrypt(_own_key_bytes(), recipient)
        row.save()


def _own_key_bytes() -> bytes:
    return base64.urlsafe_b64encode(_derived(b"rankwise stored secrets"))


def _private_key() -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(b"rankwise key sharing"))


def _public_key() -> str:
    return _private_key().public_key().public_bytes_raw().hex()


def _derived(purpose: bytes) -> bytes:
    if not settings.LASTING_SECRET_KEY:
        raise ImproperlyConfigured(
            "Stored secrets need RANKWISE_SECRET_KEY. Use the `rankwise` program, which sets it."
        )
    return HKDF(hashes.SHA256(), 32, salt=None, info=purpose).derive(settings.LASTING_SECRET_KEY.encode())
