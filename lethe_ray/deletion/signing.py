"""Ed25519 signatures of receipts. The keys are PEM files, as `openssl genpkey -algorithm ed25519` writes them."""

from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from lethe_ray.errors import InputError
from lethe_ray.storage import local_path

_UNREADABLE = OSError, ValueError, TypeError, UnsupportedAlgorithm


def private_key(path: str) -> Ed25519PrivateKey:
    fix = "Make one with: openssl genpkey -algorithm ed25519 -out key.pem"
    try:
        key = load_pem_private_key(local_path(path, Path.cwd()).read_bytes(), password=None)
    except _UNREADABLE as error:
        raise InputError(f"--sign {path}: {_cause(error)} a private key in PEM, without a password. {fix}") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"--sign {path}: is not an Ed25519 key. {fix}")
    return key


def public_key(path: str) -> str:
    """Return the public key in a file, in hexadecimal."""
    fix = "The signer makes it with: openssl pkey -in key.pem -pubout -out public.pem"
    try:
        key = load_pem_public_key(local_path(path, Path.cwd()).read_bytes())
    except _UNREADABLE as error:
        raise InputError(f"--key {path}: {_cause(error)} a public key in PEM. {fix}") from error
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"--key {path}: is not an Ed25519 key. {fix}")
    return key.public_bytes_raw().hex()


def signer(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def is_signed(content: bytes, signature: bytes, signed_by: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed_by)).verify(signature, content)
    except (InvalidSignature, ValueError):
        return False
    return True


def _cause(error: Exception) -> str:
    return f"cannot be read ({error.strerror}). Give" if isinstance(error, OSError) else "is not"
