"""The membership attack of SalUn and l1-sparse, whose figure the LetheViT paper reports as MIA."""

import numpy as np
from numpy.typing import NDArray

Confidences = NDArray[np.float64]
"""For each image, the softmax probability of its true class."""


class Attack:
    """An RBF support-vector classifier on that one number, fitted to the model under test."""

    def __init__(self, members: Confidences, non_members: Confidences, seed: int) -> None:
        from sklearn.svm import SVC

        # SalUn takes the first retained images, which in a class-sorted data set cover only a few classes.
        count = min(len(members), len(non_members))
        draw = np.random.RandomState(seed)
        sides = [side[np.sort(draw.permutation(len(side))[:count])] for side in (members, non_members)]
        self._classifier = SVC(C=3, kernel="rbf", gamma="auto")
        self._classifier.fit(np.concatenate(sides)[:, None], np.repeat([1, 0], count))

    def calls_unseen(self, confidences: Confidences) -> NDArray[np.bool_]:
        return np.asarray(self._classifier.predict(confidences[:, None]) == 0)
