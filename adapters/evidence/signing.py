"""Makes and reads Ed25519 keys, and signs and checks closing lines.

A signature covers the bytes of its closing line that come before `,"signature":`. A public key is
shown and stored as its 32 bytes in hexadecimal.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ...domain.errors import InvalidInput, requiring_extra
from ..exporters.files import writing_to
from .layout import CheckpointClosing, EvidenceClosing

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

Closing = TypeVar("Closing", EvidenceClosing, CheckpointClosing)

# A key's file is about 120 bytes long.
KEY_FILE_BYTES = 16_384


def generate_key(path: Path) -> tuple[Path, str]:
    """Writes a new key to `path`. Returns the path of its public half, and the public key."""
    with requiring_extra("signing", "a signature"):
        from cryptography.hazmat.primitives import serialization as pem
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    key, public_path = Ed25519PrivateKey.generate(), Path(f"{path}.pub")
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    if taken := next(filter(os.path.lexists, (path, public_path)), None):
        raise InvalidInput(f"{taken} exists, and a key never replaces a file; name a new file")
    for target, content, mode in ((path, private, 0o600), (public_path, public, 0o644)):
        with writing_to(target), open(target, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    return public_path, key.public_key().public_bytes_raw().hex()


def read_private_key(path: Path) -> "Ed25519PrivateKey":
    with requiring_extra("signing", "a signature"):
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
    with _reading_key(path, "a private Ed25519 key in PEM without a password") as content:
        if isinstance(key := load_pem_private_key(content, None), Ed25519PrivateKey):
            return key
        raise ValueError


def read_public_key(path: Path) -> str:
    with requiring_extra("signing", "a signature"):
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
        from cryptography.hazmat.primitives.serialization import load_pem_public_key
    with _reading_key(path, "a public Ed25519 key in PEM, such as a .pub file") as content:
        if isinstance(key := load_pem_public_key(content), Ed25519PublicKey):
            return key.public_bytes_raw().hex()
        raise ValueError


def signed(closing: Closing, key: "Ed25519PrivateKey | None") -> Closing:
    """Returns the closing line with the key's signature, or unchanged if there is no key."""
    if key is None:
        return closing
    named = closing.model_copy(update={"public_key": key.public_key().public_bytes_raw().hex()})
    return named.model_copy(update={"signature": key.sign(_signed_part(named)).hex()})


def has_valid_signature(closing: EvidenceClosing | CheckpointClosing) -> bool:
    """Whether the line is signed with the key that it names. Anybody may own that key."""
    with requiring_extra("signing", "a signature"):
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    key, signature = closing.public_key, closing.signature
    if not (key and signature and re.fullmatch("[0-9a-f]{128}", signature)):
        return False
    try:
        public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        public_key.verify(bytes.fromhex(signature), _signed_part(closing))
    except InvalidSignature:
        return False
    return True


def _signed_part(closing: EvidenceClosing | CheckpointClosing) -> bytes:
    return closing.encoded().rpartition(b',"signature":')[0]


@contextmanager
def _reading_key(path: Path, wanted: str) -> Iterator[bytes]:
    """Yields a key file's content, and words the errors of the block that decodes the content."""
    from cryptography.exceptions import UnsupportedAlgorithm

    # Somebody may pass the key itself in place of its path, and an error must not repeat it.
    if "\n" in str(path) or "-----" in str(path):
        raise InvalidInput("give the path of the key's file, and not the key itself")
    try:
        with path.open("rb") as file:
            yield file.read(KEY_FILE_BYTES)
    except OSError as error:
        raise InvalidInput(f"cannot read the key {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput(
            f"{path} is not {wanted}; `retinue audit keygen` makes a pair of keys"
        ) from None
