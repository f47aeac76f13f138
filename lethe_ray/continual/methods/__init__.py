"""The continual methods, by their name in a sweep file."""

from lethe_ray.continual.methods.ar import AdiabaticReplay
from lethe_ray.continual.methods.base import Method
from lethe_ray.continual.methods.dgr import GenerativeReplay
from lethe_ray.continual.methods.er import ExperienceReplay
from lethe_ray.continual.methods.ewc import ElasticWeights
from lethe_ray.continual.methods.sa import SelectiveAmnesia
from lethe_ray.continual.methods.sft import SequentialFineTune

METHODS: dict[str, type[Method]] = {
    "er": ExperienceReplay,
    "dgr": GenerativeReplay,
    "ar": AdiabaticReplay,
    "sa": SelectiveAmnesia,
    "ewc": ElasticWeights,
    "sft": SequentialFineTune,
}
