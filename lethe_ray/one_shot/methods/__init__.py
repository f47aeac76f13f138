"""The one-shot methods, by their name in a sweep file."""

from lethe_ray.one_shot.methods.base import Method
from lethe_ray.one_shot.methods.ft import FineTune
from lethe_ray.one_shot.methods.lethevit import LetheViT

METHODS: dict[str, type[Method]] = {"lethevit": LetheViT, "ft": FineTune}
