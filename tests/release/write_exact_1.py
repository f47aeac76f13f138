"""Wrote exact_1.tar.xz, when exact models came. The archive is evidence: never write it with later code.

It has 30 digits, a model of them with features and one without, each after a deletion, and the export of a continual
sweep of `exact`. That export's sweep.yaml is left out, since it has the paths of the machine.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from exact_models import path_of, write_backbone, write_images
from support import continual_sweep

import lethe_ray


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


with tempfile.TemporaryDirectory() as scratch, tarfile.open(Path(__file__).with_name("exact_1.tar.xz"), "w:xz") as tar:
    root = Path(scratch)
    backbone, data = write_backbone(root / "backbone"), write_images(root / "data", range(30))
    for name, kept in (("features", True), ("no_features", False)):
        lethe_ray.fit(backbone, data, root / name, keep_features=kept).unlearn([path_of(0)], data)
    sweep = continual_sweep(root, "methods={exact: {filters: 4, grid: 3}}", "resources.runner=local")
    (Path(lethe_ray.run_sweep(sweep).location) / "best/exact").rename(root / "continual")
    (root / "continual/sweep.yaml").unlink()
    for name in ("data", "features", "no_features", "continual"):
        tar.add(root / name, name, filter=anonymous)
