"""The `scenario` section of a sweep file, for `type: deletion`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from lethe_ray.data.arrays import Images
from lethe_ray.data.files import BadFiles, ImageFile, decode
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import BadValue, InputError, NotThereYet, counted, one_line, under
from lethe_ray.evaluation.deletion import FEW, effective_count
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.models.spec import ModelSpec
from lethe_ray.options import InputPath, Options
from lethe_ray.scenarios.base import InputCache, Request, UnlearningSpec
from lethe_ray.scenarios.deletion.inventory import Inventory, UnknownClasses, spelt_as_in
from lethe_ray.scenarios.deletion.ledger import Ledger
from lethe_ray.scenarios.partition import Partition
from lethe_ray.storage import digest
from lethe_ray.storage.records import SPLITS, ReferenceRoles

if TYPE_CHECKING:
    from lethe_ray.models.trained import TrainedModel
    from lethe_ray.scenarios.deletion.scenario import Deletion


class ImageFolder(Options):
    folder: Annotated[str, InputPath("folder")] = Field(min_length=1)


class DeletionList(Options):
    file: Annotated[str, InputPath("file")] = Field(min_length=1)


class DeletionSpec(UnlearningSpec):
    default_objectives = {"holdout_gap": "min", "accuracy_drop": "min"}
    roles = ReferenceRoles(untouched=ORIGINAL)

    type: Literal["deletion"] = "deletion"
    data: ImageFolder
    model: ModelSpec
    forget: DeletionList
    labels: list[str] | None = None
    """The class folders in the order of the model's outputs."""
    augment: bool = False

    def check(self, inputs: InputCache) -> None:
        self.inventory(inputs)

    @property
    def is_pretrained(self) -> bool:
        return True

    def request(self, inputs: InputCache) -> Request | None:
        try:
            inventory = self.inventory(inputs)
        except NotThereYet:
            return None
        forgotten, retained = ({file.class_name for file in part} for part in (inventory.forget, inventory.retain))
        return Request(forgotten.isdisjoint(retained), len(inventory.validation), knows_start=False)

    def prepare(self, inputs: InputCache) -> Deletion:
        from lethe_ray.scenarios.deletion.scenario import Deletion  # imports torch

        model, inventory = self._trained(inputs), self.inventory(inputs)
        trained = sorted(inventory.forget + inventory.retain, key=lambda file: file.path)
        train, test = self._decoded([trained + inventory.validation, inventory.test], inventory.labels, model)
        forgotten = {file.path for file in inventory.forget}
        fixed = np.flatnonzero([file.path in forgotten for file in trained])
        trained_rows, validation_rows = np.split(np.arange(len(train.labels)), [len(trained)])
        with under("forget", "file"):
            partition = Partition.checked(train.labels, test.labels, trained_rows, validation_rows, fixed)
        key = digest([train.fingerprint(), len(inventory.labels)])
        dataset = Dataset(train, test, inventory.labels, key, test.fingerprint())
        scenario = Deletion(dataset, model, partition, inventory.ledger, augment=self.augment)
        inputs.notes += inventory.notes + _sample_size_notes(scenario)
        return scenario

    def inventory(self, inputs: InputCache) -> Inventory:
        model = self._trained(inputs)

        def take() -> Inventory:
            ledger = Ledger.beside(model.folder)
            named = self.labels or ledger.labels or model.labels
            with self._reading():
                root, deletions = Path(self.data.folder), Path(self.forget.file)
                return Inventory.take(root, deletions, named, model.factory.classes, ledger)

        return inputs.cached(take, repr(self), "inventory")

    def _trained(self, inputs: InputCache) -> TrainedModel:
        with under("model"):
            return inputs.cached(lambda: self.model.trained(download=inputs.download), repr(self.model), "trained")

    def _decoded(self, parts: Sequence[list[ImageFile]], names: list[str], model: TrainedModel) -> list[Images]:
        folders = {file.class_name for files in parts for file in files}
        number = {folder: names.index(spelt_as_in(names, folder)) for folder in folders}
        decoded, problems = [], []
        with self._reading():
            for files in parts:
                try:
                    pixels = decode(Path(self.data.folder), files, model.factory.input_shape, model.transform)
                except BadFiles as error:
                    problems += error.problems
                    continue
                labels = np.array([number[file.class_name] for file in files], np.int64)
                decoded.append(Images(pixels, labels, [file.path for file in files]))
            if problems:
                raise BadFiles(problems)
        return decoded

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadFiles as error:
            advice = "\nIf the model has other names for the folders, list the folders in scenario.labels."
            raise InputError(f"{self.data.folder}: {error}{advice * isinstance(error, UnknownClasses)}") from error
        except OSError as error:
            raise BadValue(("data", "folder"), f"cannot be read: {one_line(error)}.") from error


def _sample_size_notes(scenario: Deletion) -> list[str]:
    count, splits = scenario.partition.forget_count, [scenario.comparable(split) for split in SPLITS.values()]
    unseen = min(effective_count(classes.values()) for classes in splits)
    notes = [
        f"the list is too short to judge: with {counted(count, 'image')}, one more or less that is classified "
        f"correctly moves forget_acc by {100 / count:.0f} points. The figures say little below {FEW} images."
    ] * (count < FEW)
    if scenario.partition.whole_classes:
        return notes
    if not unseen:
        problem = "has too few held-out images of the listed images' classes to compare with. Add some."
        raise BadValue(("data", "folder"), problem)
    if lacking := sorted({name for classes in splits for name, (_, held_out) in classes.items() if not held_out}):
        notes.append(
            f"validation or test has no image of {', '.join(map(ascii, lacking))}, so the target for those listed "
            "images comes from other classes."
        )
    if unseen < FEW:
        notes.append(
            f"the held-out images of the listed classes, weighted as the list is, count as {unseen}: too few to judge "
            "well."
        )
    return notes
