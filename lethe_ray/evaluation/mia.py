"""The membership attack of SalUn and l1-sparse, whose result the LetheViT paper reports as MIA."""

import numpy as np
from numpy.typing import NDArray

Confidences = NDArray[np.float64]
"""For each image, the softmax probability of its true class."""
EXACT_UP_TO = 500
"""The most members for an exact fit, whose time is quadratic. Above this, the confidences are binned."""
_BINS = 500
_GRID = np.linspace(0, 1, 1025)


class Attack:
    """An RBF support-vector classifier that tells members from non-members by the model's confidence."""

    def __init__(self, members: Confidences, non_members: Confidences, seed: int) -> None:
        from sklearn.svm import SVC

        # SalUn takes the first retained images, which in a class-sorted data set cover only a few classes.
        count = min(len(members), len(non_members))
        draw = np.random.RandomState(seed)
        sides = [side[np.sort(draw.permutation(len(side))[:count])] for side in (members, non_members)]
        self._exact = count <= EXACT_UP_TO
        weighted = [(side, np.ones(count)) if self._exact else _binned(side) for side in sides]
        points, weights = zip(*weighted, strict=True)
        labels = np.repeat([1, 0], [len(side) for side in points])
        self._classifier = SVC(C=3, kernel="rbf", gamma=1)
        self._classifier.fit(np.concatenate(points)[:, None], labels, np.concatenate(weights))

    def calls_unseen(self, confidences: Confidences) -> NDArray[np.bool_]:
        if self._exact or len(confidences) <= len(_GRID):
            return np.asarray(self._classifier.predict(confidences[:, None]) == 0)
        # The kernel is as wide as the whole range, so the decision function is almost linear between grid points.
        return np.asarray(np.interp(confidences, _GRID, self._classifier.decision_function(_GRID[:, None])) < 0)


def _binned(confidences: Confidences) -> tuple[Confidences, NDArray[np.float64]]:
    """Return the mean and the count of each non-empty bin, as points and their weights."""
    bins = (confidences * _BINS).astype(int)
    counts, sums = np.bincount(bins), np.bincount(bins, confidences)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0].astype(float)
