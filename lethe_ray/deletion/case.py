"""The images of one request by role, on the device, and cut to the samples that steering and the verdict use."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.catalog import ImageFile
from lethe_ray.data.images import ImageSet
from lethe_ray.data.torch_datasets import seeded
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.inventory import Inventory
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import RequestSpec
from lethe_ray.scenarios.deletion.subjects import Subjects
from lethe_ray.training.leave_out import PixelRidge
from lethe_ray.training.runtime import WorkerRuntime

LEAST_SUBJECTS = 5
_RETAINED, _VALIDATION, _TEST, _COMPARED, _OF_WHOLE_CLASSES = 256, 512, 2000, 1000, 256
"""The most images of each kind that are measured, so that the cost does not grow with the data."""
_LEAST_FOR_RIDGE = 64


@dataclass(frozen=True)
class Group:
    """Some images with their files, and with their subjects where those count."""

    images: ImageSet
    files: list[ImageFile]
    subjects: Integers | None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Integers | NDArray[np.bool_] | slice) -> "Group":
        rows = np.arange(len(self))[rows]
        subjects = None if self.subjects is None else self.subjects[rows]
        return Group(self.images[rows], [self.files[row] for row in rows], subjects)

    @cached_property
    def labels(self) -> Integers:
        return self.images.labels.cpu().numpy()

    @cached_property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    def without(self, paths: Container[str]) -> "Group":
        return self[np.array([path not in paths for path in self.paths], bool)]

    def sample(self, count: int) -> "Group":
        return self[np.sort(np.random.RandomState(0).permutation(len(self))[:count])]


@dataclass(frozen=True)
class HeldOut:
    sample: Group
    """A random sample, on which accuracy is measured."""
    compared: Group
    """The images with which the listed ones are compared: of their classes, and of unseen subjects."""

    @classmethod
    def of(cls, group: Group, listed: Group, subjects: Subjects | None, size: int) -> "HeldOut":
        sample = group.sample(size)
        if subjects and group.subjects is not None:
            unseen = ~np.isin(group.subjects, list(subjects.seen))
            group = group[unseen] if len(np.unique(group.subjects[unseen])) >= LEAST_SUBJECTS else group
        if np.isin(listed.labels, group.labels).all():
            group = group[np.isin(group.labels, listed.labels)]
        return cls(sample, group.sample(min(size, _COMPARED)))


@dataclass(frozen=True)
class Case:
    scenario: Deletion
    inventory: Inventory
    runtime: WorkerRuntime
    subjects: Subjects | None
    forget: Group
    retain: Group
    validation: HeldOut
    test: HeldOut
    unseen_of_whole_classes: Group
    earlier: list[Group]
    """For each earlier request, its training images that are still there."""
    gone: Integers
    """The classes that this request or an earlier one forgets whole."""

    @classmethod
    def of(cls, spec: RequestSpec, scenario: Deletion, inputs: InputCache, runtime: WorkerRuntime) -> "Case":
        inventory, subjects, partition = spec.inventory(inputs), spec.subjects(inputs), scenario.partition
        deleted, of_whole = inventory.deleted_earlier, _spaced(inventory.unseen_of_whole_classes, _OF_WHOLE_CLASSES)
        more, others = spec.images([deleted, of_whole], inputs)

        def group(images: Images, files: list[ImageFile]) -> Group:
            return Group(ImageSet.on(runtime.device, images), files, subjects.numbers(files) if subjects else None)

        pool = scenario.dataset.train.followed_by(more, np.arange(len(deleted))) if deleted else scenario.dataset.train
        train = group(pool, inventory.trained + inventory.validation + deleted)
        forget, earlier = train[partition.forget(0)], train[len(train) - len(deleted) :]
        names = inventory.whole_classes | {*inventory.earlier.forgotten_classes}
        gone = np.flatnonzero([name in names for name in scenario.dataset.class_names])
        listed = forget[~np.isin(forget.labels, gone)]
        validation = HeldOut.of(train[partition.judged_validation], listed, subjects, _VALIDATION)
        test = HeldOut.of(group(scenario.dataset.test, inventory.test), listed, subjects, _TEST)
        by_request = inventory.earlier.by_request()
        number = {file.sha256: at for at, files in enumerate(by_request) for file in files}
        numbers = np.array([number[inventory.sha256(file.path)] for file in deleted], np.int64)
        requests = [earlier[numbers == at] for at in range(len(by_request))]
        groups = forget, train[partition.retain(0)], validation, test, group(others, of_whole), requests
        return cls(scenario, inventory, runtime, subjects, *groups, gone)

    def split(self, group: Group) -> tuple[Group, Group]:
        """Return the images of classes that stay, and those of classes that are forgotten whole."""
        whole = np.isin(group.labels, self.gone)
        return group[~whole], group[whole]

    @cached_property
    def retained_sample(self) -> Group:
        """A random sample, with one more image of each listed class that it would lack."""
        order = np.random.RandomState(0).permutation(len(self.retain))
        classes, first = np.unique(self.retain.labels[order], return_index=True)
        return self.retain[np.union1d(order[:_RETAINED], order[first[np.isin(classes, self.forget.labels)]])]

    @cached_property
    def ridge(self) -> PixelRidge | None:
        with seeded(0):
            enough = len(self.retain) >= _LEAST_FOR_RIDGE
            return PixelRidge(self.retain.images, self.scenario.factory.classes) if enough else None

    def ease(self, group: Group) -> NDArray[np.float64]:
        """Return the ridge's margin on each image, which is computed once."""
        assert self.ridge
        if new := group.without(self._eases):
            self._eases.update(zip(new.paths, self.ridge.margins(new.images).tolist(), strict=True))
        return np.array([self._eases[path] for path in group.paths])

    @cached_property
    def _eases(self) -> dict[str, float]:
        return {}

    @property
    def unseen_subjects(self) -> int:
        """The number of subjects that the model never saw, among those that the verdict compares with."""
        found = self.test.compared.subjects
        return 0 if self.subjects is None or found is None else len({*found.tolist()} - self.subjects.seen)


def _spaced(files: Sequence[ImageFile], most: int) -> list[ImageFile]:
    return list(files[:: max(1, -(-len(files) // most))])
