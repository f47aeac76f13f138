"""Derives seeds. It needs no torch, so the data can be split while a sweep file is checked."""

from lethe_ray.storage import digest


def derive_seed(*parts: int | str) -> int:
    """Return a 32-bit seed from a seed and its purpose. Different parts give unrelated seeds."""
    return int(digest(parts)[:8], 16)
