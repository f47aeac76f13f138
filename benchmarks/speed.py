"""lethe_ray against `baseline.py`, and against its own targets. docs/performance.md explains each part.

    python benchmarks/speed.py [PART ...] [--npz CIFAR10_SAMPLE]

With a GPU, `sweep` and `training` also run DeiT-T at 224 px there.
"""

import argparse
import tempfile
from pathlib import Path

import engine
import numpy as np
import search_quality
import steps
import whole_sweeps
from sklearn.svm import SVC
from steps import seconds
from workload import cifar_sample

from lethe_ray.evaluation.mia import Attack


def mia(npz: Path, folder: Path) -> None:
    """Confidences shaped like those of an overfitted, a middling and a weak model."""
    for shapes in ((30, 0.1, 1, 0.2), (8, 1, 2, 1), (1.3, 2, 1, 2)):
        _mia(shapes)


def _mia(shapes: tuple[float, ...]) -> None:
    draw, found = np.random.RandomState(0), []
    members, others = draw.beta(*shapes[:2], 10_000), draw.beta(*shapes[2:], 10_000)
    forget, exact = draw.beta(*shapes[2:], 10_000), SVC(C=3, gamma="auto")
    fast = seconds(lambda: found.append(Attack(members, others, 0).calls_unseen(forget)))
    points, labels = np.r_[members, others][:, None], np.repeat([1, 0], 10_000)
    slow = seconds(lambda: found.append(exact.fit(points, labels).predict(forget[:, None]) == 0))
    ours, theirs = (100 * called.mean() for called in found)
    print(f"mia: {fast:.3f} s against {slow:.1f} s, {slow / fast:.0f}x (target 20x); {ours:.2f} against {theirs:.2f}")


def main() -> None:
    quick = engine.start, mia, steps.training, steps.techniques
    sweeps = whole_sweeps.sweep, whole_sweeps.grid, whole_sweeps.deit, whole_sweeps.resnet
    parts = {part.__name__: part for part in (*quick, *sweeps, engine.overhead, engine.scale, search_quality.search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--npz", help="4,000 and 1,000 images of CIFAR-10, in place of downloading it")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](cifar_sample(arguments.npz, Path(folder)), Path(folder))


if __name__ == "__main__":
    main()
