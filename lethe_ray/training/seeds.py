"""Derives seeds. It needs no torch, so the data can be split while a sweep file is checked."""

from lethe_ray.storage import digest


def derive_seed(*parts: int | str) -> int:
    """Return a seed for one use of a seed, unrelated to those for its other uses."""
    return int(digest(parts)[:8], 16)
