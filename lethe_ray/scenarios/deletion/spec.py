"""The `scenario` section of a sweep file, for `type: deletion`."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from pydantic import model_validator

from lethe_ray.data.arrays import Images, Size
from lethe_ray.data.catalog import Catalog, ImageFile
from lethe_ray.data.files import BadFiles, FileReader
from lethe_ray.data.matching import ListSpec
from lethe_ray.data.streamed import Streamed
from lethe_ray.errors import BadValue, InputError, NotThereYet, one_line, under
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.models.trained_spec import TrainedSpec
from lethe_ray.scenarios.base import InputCache, Request, UnlearningSpec
from lethe_ray.scenarios.deletion.inventory import Inventory, class_numbers, classes_of
from lethe_ray.scenarios.deletion.labels import Orders, are_names, named_order, spelt_as_in, usual_orders
from lethe_ray.scenarios.deletion.ledger import Earlier, Ledger
from lethe_ray.scenarios.deletion.survey import ImageFiles, Survey, shared_size
from lethe_ray.storage.records import ReferenceRoles

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier
    from lethe_ray.models.trained import TrainedModel
    from lethe_ray.scenarios.deletion.proof import Proof
    from lethe_ray.scenarios.deletion.scenario import Deletion

logger = logging.getLogger(__name__)


class UnknownClasses(BadFiles):
    """A `BadFiles` in which a problem is a class folder that the model has no output for."""


class _Opened(NamedTuple):
    spec: TrainedSpec
    """The `model` section, with the options that an earlier request left."""
    model: TrainedModel
    survey: Survey
    inventory: Inventory
    orders: Orders


class RequestSpec(UnlearningSpec):
    """What a deletion from files shares with one from Python's objects."""

    default_objectives = {"holdout_gap": "min", "accuracy_drop": "min"}
    roles = ReferenceRoles(untouched=ORIGINAL)

    type: Literal["deletion"] = "deletion"

    @property
    def is_pretrained(self) -> bool:
        return True

    @abstractmethod
    def inventory(self, inputs: InputCache) -> Inventory: ...

    def check(self, inputs: InputCache) -> None:
        self.inventory(inputs)

    def request(self, inputs: InputCache) -> Request | None:
        try:
            inventory = self.inventory(inputs)
        except NotThereYet:
            return None
        whole_classes = classes_of(inventory.forget).isdisjoint(classes_of(inventory.retain))
        return Request(whole_classes, len(inventory.validation), knows_start=False)


class DeletionSpec(RequestSpec):
    data: ImageFiles
    model: TrainedSpec
    forget: ListSpec
    labels: list[str] | None = None
    """The classes in the order of the model's outputs."""
    weak_classes: list[str] | None = None
    """The classes that the model is known never to get right."""
    augment: bool = False

    @model_validator(mode="after")
    def _selects_images(self) -> Self:
        if not (self.forget.file or (self.forget.where and self.data.manifest)):
            key = ("forget", "where") if self.forget.where else ("forget",)
            raise BadValue(key, "needs a list as `file`, or else `where` and a manifest as the data.")
        if self.forget.column and not self.forget.file:
            raise BadValue(("forget", "column"), "names a column of a list, and there is none. Remove it.")
        return self

    def inventory(self, inputs: InputCache) -> Inventory:
        return self._opened(inputs).inventory

    def image_size(self, inputs: InputCache) -> Size | None:
        with suppress(NotThereYet):
            return inputs.cached(lambda: shared_size(self._catalog(inputs)), repr(self.data), "size")
        return None

    def meta_model(self, inputs: InputCache) -> Classifier:
        with suppress(NotThereYet):  # a dry run may lack the weights
            return inputs.cached(self._trained(inputs)[1].factory.build_on_meta, repr(self.model), "meta")
        return super().meta_model(inputs)

    def prepare(self, inputs: InputCache) -> Deletion:
        scenario = self.scenario(inputs)
        inputs.check_readable(self.file_count(inputs))
        return scenario

    def file_count(self, inputs: InputCache) -> int:
        return sum(map(len, self._catalog(inputs).splits.values()))

    def scenario(self, inputs: InputCache) -> Deletion:
        """Return the scenario. If `inputs` skims, it can be measured, but its key means nothing."""
        from lethe_ray.scenarios.deletion.scenario import Deletion  # imports torch

        inventory = self.inventory(inputs)
        with self._reading():
            proof = self._proof(inputs)
            width = max(map(len, proof.assumed)) + 2
            logger.info(
                "\n  ".join(["The model is run with:", *(f"{key:{width}}{one}" for key, one in proof.assumed.items())])
            )
            train, test = self._images([inventory.trained + inventory.validation, inventory.test], proof, inputs)
        with under(*self._list_key):
            partition = inventory.partition(train.labels, test.labels)
        ledger = inventory.ledger(proof.labels, proof.options)
        scenario = Deletion(
            train, test, proof.labels, proof.model, partition, ledger, proof.assumed, augment=self.augment
        )
        with under("data", self.data.key):
            inputs.notes += self._opened(inputs).survey.notes + inventory.notes + proof.model.notes
            inputs.notes += [*proof.doubts, *scenario.size_notes()]
        return scenario

    @property
    def _list_key(self) -> tuple[str, str]:
        return "forget", "file" if self.forget.file else "where"

    def _catalog(self, inputs: InputCache) -> Catalog:
        with self._reading(), under("data"):
            return inputs.cached(self.data.catalog, repr(self.data), "catalog")

    def _trained(self, inputs: InputCache) -> tuple[TrainedSpec, TrainedModel, Ledger]:
        spec = self.sized_model(inputs)
        assert isinstance(spec, TrainedSpec)
        ledger = Ledger.beside(
            Path(spec.checkpoint).parent if spec.checkpoint else spec.folder or _load(spec, inputs).folder
        )
        with under("model"):
            spec = spec.over(ledger.options)
        return spec, _load(spec, inputs), ledger

    def _opened(self, inputs: InputCache) -> _Opened:
        def open_all() -> _Opened:
            (spec, model, ledger), catalog = self._trained(inputs), self._catalog(inputs)
            with self._reading():
                skim = inputs.skims(self.file_count(inputs))
                survey = Survey.take(catalog, self.forget, Earlier(ledger.files), self.data.white, skim=skim)
                orders = self._orders(survey, model, ledger)
            with under(*self._list_key):
                inventory = Inventory.take(survey.train, survey.held_out, survey.listed, survey.sha256, ledger)
            return _Opened(spec, model, survey, inventory, orders)

        return inputs.cached(open_all, repr(self), "opened")

    def _orders(self, survey: Survey, model: TrainedModel, ledger: Ledger) -> Orders:
        """Return the possible orders of the classes. Raise `BadFiles` with their problems and those of the survey."""
        classes, outputs, problems = classes_of(survey.train), model.factory.classes, list(survey.problems)
        saved = model.labels or []
        if not model.configured and {*spelt_as_in(classes, saved)} != classes:
            saved = []  # they may be names for people, and not those of the folders
        sources = {"given": self.labels, "from the earlier request": ledger.labels, "from the model's files": saved}
        if source := next((source for source, names in sources.items() if are_names(names)), None):
            orders = {source: named_order(classes, sources[source] or [], outputs, ledger.forgotten_classes, problems)}
        else:
            orders = usual_orders(classes, outputs, problems)
        labels = next(iter(orders.values()))
        strange = sorted({*spelt_as_in(labels, list(classes_of(*survey.held_out)))} - {*labels})
        if problems := problems + [f"the held-out class {name} is not one of the model's" for name in strange]:
            raise (BadFiles if classes <= {*labels} else UnknownClasses)(problems)
        return orders

    def _proof(self, inputs: InputCache) -> Proof:
        from lethe_ray.scenarios.deletion.conventions import Candidates  # these import torch
        from lethe_ray.scenarios.deletion.proof import Proof
        from lethe_ray.scenarios.deletion.race import Prober

        spec, model, survey, inventory, orders = self._opened(inputs)
        others = [name for name in model.weight_sets if name != model.weights and not spec.weights]
        models = {model.weights: model} | {
            name: _load(spec.model_copy(update={"weights": name}), inputs) for name in others
        }
        paths = [file.path for file in inventory.trained]
        prober = Prober(models, self._catalog(inputs).location, paths, self.data.white)
        candidates = Candidates(spec, model, self.image_size(inputs))
        if not inputs.infer:
            return Proof.waived(candidates, prober, orders)
        return Proof.of(candidates, prober, inventory.trained, survey.examined, orders, self.weak_classes or ())

    def _images(self, parts: list[list[ImageFile]], proof: Proof, inputs: InputCache) -> list[Images]:
        location, skim = self._catalog(inputs).location, inputs.skims(self.file_count(inputs))
        sha256, images, problems = self.inventory(inputs).sha256, [], []
        for files in parts:
            paths = [file.path for file in files]
            reader = FileReader(location, paths, proof.decoding, () if skim else list(map(sha256, paths)))
            try:
                pixels = Streamed(reader) if skim else reader.load(inputs.notes)
                images.append(Images(pixels, class_numbers(files, proof.labels), [*paths]))
            except BadFiles as error:
                problems += error.problems
        if problems:
            raise BadFiles(problems)
        return images

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except BadFiles as error:
            advice = "\nIf the model has other names for the folders, list those with --classes or scenario.labels."
            raise InputError(f"{self.data.address}: {error}{advice * isinstance(error, UnknownClasses)}") from error
        except MemoryError as error:
            raise BadValue(("data", self.data.key), "does not fit in the free memory.") from error
        except (OSError, ValueError) as error:
            raise BadValue(("data", self.data.key), f"cannot be read: {one_line(error)}.") from error


def _load(spec: TrainedSpec, inputs: InputCache) -> TrainedModel:
    with under("model"):
        return inputs.cached(lambda: spec.trained(download=inputs.download), repr(spec), spec.image_size, "trained")
