"""Checks a cluster's address at once. Ray would go on trying it for minutes."""

import os
import socket
from urllib.parse import urlsplit

from lethe_ray.errors import Unreachable

_HINT = "Give the head's HOST:PORT, where the port is 6379 as a rule, or `auto` on a node of the cluster."
_ANSWER_SECONDS = 5
_SETTINGS = b"\x04"
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS + bytes(5)


def chosen_address(given: str | None) -> str | None:
    """`None` for a private Ray."""
    address = given or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address


def check_address(address: str) -> None:
    if address == "auto":
        return
    try:
        if "://" in address:
            raise ValueError("the sweep must run on one of its nodes, and not through Ray Client or the dashboard")
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.port is None:
            raise ValueError("that is no HOST:PORT")
        with socket.create_connection((parts.hostname, parts.port), timeout=_ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true") and not _speaks_http2(connection):
                raise ValueError("what listens there is not Ray's head")
    except (OSError, ValueError) as error:
        raise unreachable(address, getattr(error, "strerror", None) or str(error)) from error


def unreachable(address: str, cause: str) -> Unreachable:
    return Unreachable(f"cannot join the Ray cluster at {address} ({cause}). {_HINT}")


def _speaks_http2(connection: socket.socket) -> bool:
    """As gRPC does. Each side opens with a SETTINGS frame, whose type is its fourth byte (RFC 9113, section 3.4)."""
    try:
        connection.sendall(_GREETING)
        with connection.makefile("rb") as answer:
            return answer.read(4)[3:] == _SETTINGS
    except OSError:
        return False
