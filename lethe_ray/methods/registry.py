"""The methods that a sweep file can name: the built-in ones, and those that installed packages add."""

from collections.abc import Mapping
from importlib.metadata import entry_points

from lethe_ray.methods.continual import ar, dgr, er, ewc, exact, sa, sft
from lethe_ray.methods.one_shot import (
    amun,
    bad_teacher,
    cf_k,
    eu_k,
    ft,
    ga,
    ga_ft,
    iu,
    l1_sparse,
    lethevit,
    lotus,
    masked_distill,
    mimic,
    neggrad_plus,
    perturb,
    qmul,
    rl,
    salun,
    scrub,
    shuffle_control,
    ssd,
)
from lethe_ray.options import MethodOptions

ENTRY_POINT_GROUP = "lethe_ray.methods"
CONTROL = "shuffle_control"
_RESERVED = frozenset(
    {"lethevit", "ft", "ga", "ga_ft", "iu", "rl", "l1_sparse", "salun", "lotus", "qmul"}
    | {"er", "dgr", "ar", "sa", "ewc", "sft"}
)
"""The first release's names. An installed package keeps any other name, so that its users' sweeps do not change."""
BUILT_IN: Mapping[str, tuple[type[MethodOptions], int]] = {
    "mimic": (mimic.Mimic, 1),
    "lethevit": (lethevit.LetheViT, 1),
    "ft": (ft.FineTune, 1),
    "ga": (ga.GradientAscent, 1),
    "ga_ft": (ga_ft.AscentThenFineTune, 1),
    "iu": (iu.InfluenceUnlearning, 1),
    "rl": (rl.RandomLabels, 1),
    "l1_sparse": (l1_sparse.L1Sparse, 1),
    "salun": (salun.SalUn, 1),
    "lotus": (lotus.LoTUS, 1),
    "qmul": (qmul.QMUL, 1),
    "neggrad_plus": (neggrad_plus.NegGradPlus, 1),
    "scrub": (scrub.Scrub, 1),
    "ssd": (ssd.SynapticDampening, 1),
    "bad_teacher": (bad_teacher.BadTeacher, 1),
    "amun": (amun.Amun, 1),
    "cf_k": (cf_k.CatastrophicForgetting, 1),
    "eu_k": (eu_k.ExactUnlearningOfLastBlocks, 1),
    "masked_distill": (masked_distill.MaskedDistillation, 1),
    "perturb": (perturb.Perturb, 1),
    CONTROL: (shuffle_control.ShuffleControl, 1),
    "exact": (exact.Exact, 1),
    "er": (er.ExperienceReplay, 1),
    "dgr": (dgr.GenerativeReplay, 1),
    "ar": (ar.AdiabaticReplay, 1),
    "sa": (sa.SelectiveAmnesia, 1),
    "ewc": (ewc.ElasticWeights, 1),
    "sft": (sft.SequentialFineTune, 1),
}
"""Each method's class and version. Raise the version when a fix changes its results, so old records are set aside."""


def installed_methods() -> dict[str, list[str]]:
    """Return each name that entry points add, with every `module:Class` that claims it. Nothing is imported."""
    found = [point for point in entry_points(group=ENTRY_POINT_GROUP) if point.name not in _RESERVED]
    return {point.name: sorted({other.value for other in found if other.name == point.name}) for point in found}


def is_built_in(name: str) -> bool:
    return name in _RESERVED or (name in BUILT_IN and name not in installed_methods())


def built_in_methods(base: type[MethodOptions]) -> dict[str, type[MethodOptions]]:
    """Return the built-in methods of one kind, by name."""
    return {name: method for name, (method, _) in BUILT_IN.items() if issubclass(method, base)}
