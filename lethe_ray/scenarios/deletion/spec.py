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
from lethe_ray.models.spec import LOCAL
from lethe_ray.models.trained_spec import TrainedSpec
from lethe_ray.scenarios.base import InputCache, Request, UnlearningSpec
from lethe_ray.scenarios.deletion.inventory import Coverage, Inventory, class_numbers, classes_of
from lethe_ray.scenarios.deletion.labels import Orders, are_names, is_unused, named_order, spelt_as_in, usual_orders
from lethe_ray.scenarios.deletion.ledger import Earlier, Ledger
from lethe_ray.scenarios.deletion.subjects import Subjects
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
    retained_sample: bool | None = None
    """Whether only some of the retained images are given."""
    keep_classes: bool | None = None
    """Whether a listed class stays even if no retained image of it is given."""

    @property
    def is_pretrained(self) -> bool:
        return True

    @abstractmethod
    def inventory(self, inputs: InputCache) -> Inventory: ...

    @abstractmethod
    def scenario(self, inputs: InputCache) -> Deletion:
        """Return the scenario, which may lack what a search needs. If `inputs` skims, its key means nothing."""

    @abstractmethod
    def images(self, parts: list[list[ImageFile]], inputs: InputCache) -> list[Images]:
        """Read each list of files, prepared as the model takes them."""

    def subjects(self, inputs: InputCache) -> Subjects | None:
        return None

    def check(self, inputs: InputCache) -> None:
        if lacks := self.inventory(inputs).lacks:
            raise BadValue((), f"a search needs {lacks}. Without one, lethe-ray unlearn does what can be done.")

    def prepare(self, inputs: InputCache) -> Deletion:
        self.check(inputs)
        return self.scenario(inputs)

    def request(self, inputs: InputCache) -> Request | None:
        try:
            inventory = self.inventory(inputs)
        except NotThereYet:
            return None
        return Request(inventory.is_of_whole_classes, len(inventory.validation), knows_start=False)

    def _coverage(self, classes: int) -> Coverage:
        return Coverage(classes, bool(self.retained_sample), bool(self.keep_classes))


class DeletionSpec(RequestSpec):
    data: ImageFiles
    model: TrainedSpec
    forget: ListSpec
    labels: list[str] | None = None
    """The classes in the order of the model's outputs."""
    weak_classes: list[str] | None = None
    """The classes that the model is known never to get right."""
    augment: bool = False
    subject_column: str | None = None
    """The manifest's column that says whose each image is."""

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
        scenario = super().prepare(inputs)
        inputs.check_readable(self.file_count(inputs))
        return scenario

    def file_count(self, inputs: InputCache) -> int:
        return sum(map(len, self._catalog(inputs).splits.values()))

    def subjects(self, inputs: InputCache) -> Subjects | None:
        def find() -> Subjects | None:
            return Subjects.of(self._catalog(inputs), self.subject_column, self.forget, self.inventory(inputs))

        with under("subject_column"):
            return inputs.cached(find, repr(self), "subjects")

    def exported(self, folder: Path, file: str) -> Self:
        """Return this section with the model that a request has exported to a folder, whose weights are in `file`."""
        place = {"checkpoint": str(folder / file)} if self.model.checkpoint else {"name": f"{LOCAL}{folder}"}
        return self.model_copy(update={"model": self.model.model_copy(update=place)})

    def trained_model(self, inputs: InputCache) -> TrainedModel:
        return self._trained(inputs)[1]

    def scenario(self, inputs: InputCache) -> Deletion:
        from lethe_ray.scenarios.deletion.scenario import Deletion  # imports torch

        inventory = self.inventory(inputs)
        with self._reading():
            proof = self._proof(inputs)
        if inputs.infer:  # otherwise nothing was found out, and the sources would mislead
            width = max(map(len, proof.assumed)) + 2
            lines = (f"{key:{width}}{one}" for key, one in proof.assumed.items())
            logger.info("\n  ".join(["The model is run with:", *lines]))
        train, test = self.images([inventory.trained + inventory.validation, inventory.test], inputs)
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
            coverage = self._coverage(sum(not is_unused(name) for name in next(iter(orders.values()))))
            with under(*self._list_key):
                inventory = Inventory.take(
                    survey.train, survey.held_out, survey.listed, survey.sha256, ledger, coverage
                )
            if not (survey.held_out or inventory.is_of_whole_classes):
                with under("data"):
                    raise self.data.needs_unseen()
            return _Opened(spec, model, survey, inventory, orders)

        return inputs.cached(open_all, repr(self), "opened")

    def _orders(self, survey: Survey, model: TrainedModel, ledger: Ledger) -> Orders:
        """Return the possible orders of the classes. Raise `BadFiles` with their problems and those of the survey."""
        classes, outputs, problems = classes_of(survey.train), model.factory.classes, list(survey.problems)
        saved, earlier = model.labels or [], Earlier(ledger.files)
        unlisted = (file.path for file in survey.train if file.path not in survey.listed)
        partial = self.retained_sample or all(earlier.has(path, survey.sha256(path)) for path in unlisted)
        if partial:
            classes |= {*spelt_as_in(classes, list(classes_of(*survey.held_out)))}
        spelt = {*spelt_as_in(classes, saved)}
        if not model.configured and not (spelt >= classes if partial else spelt == classes):
            saved = []  # they may be names for people, and not those of the folders
        sources = {"given": self.labels, "from the earlier request": ledger.labels, "from the model's files": saved}
        if source := next((source for source, names in sources.items() if are_names(names)), None):
            named = sources[source] or []
            orders = {
                source: named_order(classes, named, outputs, named if partial else ledger.forgotten_classes, problems)
            }
        else:
            orders = usual_orders(classes, outputs, problems)
        labels = next(iter(orders.values()))
        strange = sorted({*spelt_as_in(labels, list(classes_of(*survey.held_out)))} - {*labels})
        if problems := problems + [f"the held-out class {name} is not one of the model's" for name in strange]:
            raise (BadFiles if classes <= {*labels} else UnknownClasses)(problems)
        return orders

    def _proof(self, inputs: InputCache) -> Proof:
        return inputs.cached(lambda: self._prove(inputs), repr(self), inputs.infer, "proof")

    def _prove(self, inputs: InputCache) -> Proof:
        from lethe_ray.scenarios.deletion.conventions import Candidates  # these import torch
        from lethe_ray.scenarios.deletion.proof import Proof
        from lethe_ray.scenarios.deletion.race import Prober

        spec, model, survey, inventory, orders = self._opened(inputs)
        others = [name for name in model.weight_sets if name != model.weights and not spec.weights]
        models = {model.weights: model} | {
            name: _load(spec.model_copy(update={"weights": name}), inputs) for name in others
        }
        files = inventory.retain if inventory.is_redo and inventory.retain else inventory.trained
        paths = [file.path for file in files]
        prober = Prober(models, self._catalog(inputs).location, paths, self.data.white)
        candidates = Candidates(spec, model, self.image_size(inputs))
        if not inputs.infer or (inventory.is_redo and not inventory.retain):  # the ledger has its options
            return Proof.waived(candidates, prober, orders)
        return Proof.of(candidates, prober, files, survey.examined, orders, self.weak_classes or ())

    def images(self, parts: list[list[ImageFile]], inputs: InputCache) -> list[Images]:
        location, skim = self._catalog(inputs).location, inputs.skims(self.file_count(inputs))
        sha256, images, problems = self.inventory(inputs).sha256, [], []
        with self._reading():
            proof = self._proof(inputs)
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
