"""Checks a cluster's address quickly. Ray would keep retrying a wrong one for minutes."""

import os
import socket
from urllib.parse import urlsplit

from lethe_ray.errors import Unreachable

_HINT = "Give the head's HOST:PORT, where the port is 6379 as a rule, or `auto` on a node of the cluster."
_TIMEOUT_SECONDS = 5
_SETTINGS = b"\x04"
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS + bytes(5)


def check_address(address: str) -> None:
    if address == "auto":
        return
    try:
        if "://" in address:
            raise ValueError("the sweep must run on one of its nodes, and not through Ray Client or the dashboard")
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.port is None:
            raise ValueError("that is no HOST:PORT")
        with socket.create_connection((parts.hostname, parts.port), timeout=_TIMEOUT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true") and not _speaks_http2(connection):
                raise ValueError("what listens there is not Ray's head")
    except (OSError, ValueError) as error:
        raise unreachable(address, getattr(error, "strerror", None) or str(error)) from error


def unreachable(address: str, cause: str) -> Unreachable:
    return Unreachable(f"cannot join the Ray cluster at {address} ({cause}). {_HINT}")


def _speaks_http2(connection: socket.socket) -> bool:
    """Check for gRPC's opening SETTINGS frame, whose type is its fourth byte (RFC 9113, section 3.4)."""
    try:
        connection.sendall(_GREETING)
        with connection.makefile("rb") as answer:
            return answer.read(4)[3:] == _SETTINGS
    except OSError:
        return False
