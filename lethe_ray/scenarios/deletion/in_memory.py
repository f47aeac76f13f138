"""A deletion whose model and images are Python objects."""

from collections import defaultdict
from collections.abc import Mapping, Sized
from typing import Any, Literal, Self

import torch
from torch import nn

from lethe_ray.data.arrays import Images, Integers, Size
from lethe_ray.data.catalog import ImageFile
from lethe_ray.data.images import ImageSet
from lethe_ray.data.torch_datasets import DatasetReader, UserDataset
from lethe_ray.errors import Diverged, InputError, under
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.from_module import trained_module
from lethe_ray.models.trained import TrainedModel
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.class_check import check_classes
from lethe_ray.scenarios.deletion.inventory import Inventory, class_numbers
from lethe_ray.scenarios.deletion.ledger import Ledger
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import RequestSpec
from lethe_ray.training.loop import predict
from lethe_ray.training.runtime import WorkerRuntime

_ADVICE = "Check that the Datasets have the labels and the transform with which it was trained."


class InMemorySpec(RequestSpec):
    from_python: Literal[True] = True
    weak_classes: list[str] | None = None
    _datasets: dict[str, UserDataset]
    _model: TrainedModel

    def holding(self, network: nn.Module, datasets: Mapping[str, Any]) -> Self:
        """Return a copy for this network and the Datasets `forget`, `retain` and `unseen`."""
        spec = self.model_copy()
        spec._datasets = {name: UserDataset(name, items) for name, items in datasets.items() if _is_given(name, items)}
        first = torch.from_numpy(spec._datasets["forget"].item(0)[0])
        spec._model = trained_module(network, torch.stack([first, first.flip(-1)]))
        return spec

    def inventory(self, inputs: InputCache) -> Inventory:
        return inputs.cached(self._take, "inventory")

    def image_size(self, inputs: InputCache) -> Size | None:
        return None

    def meta_model(self, inputs: InputCache) -> Classifier:
        return self._model.factory.build_on_meta()

    def scenario(self, inputs: InputCache) -> Deletion:
        inventory, names = self.inventory(inputs), self._names()
        train, test = self.images([inventory.trained + inventory.validation, inventory.test], inputs)
        with under("forget"):
            partition = inventory.partition(train.labels, test.labels)
        self._check_classes(train, len(inventory.trained))
        scenario = Deletion(train, test, names, self._model, partition, None, {})
        inputs.notes += [
            f"{name} has random transforms. Each of its images is drawn once, and is judged like that. Give it the "
            "transform that you evaluate with."
            for name, dataset in self._datasets.items()
            if dataset.is_random
        ]
        with under("unseen"):
            inputs.notes += [
                note.replace("train/ has", "forget or retain has").replace("--keep-classes", "keep_classes=True")
                for note in inventory.notes
            ] + scenario.size_notes()
        return scenario

    def _names(self) -> list[str]:
        count, own = self._model.factory.classes, self._datasets.get("retain", self._datasets["forget"]).class_names
        return own if len(own) == len({*own}) == count else [str(number) for number in range(count)]

    def _take(self) -> Inventory:
        names, sha256, files = self._names(), {}, defaultdict[str, list[ImageFile]](list)
        for name, dataset in self._datasets.items():
            for row, (checksum, label) in enumerate(dataset.survey(self._model.factory.input_shape)):
                if not 0 <= label < len(names):
                    raise InputError(f"{name}[{row}]: has the label {label}, and the model has {len(names)} outputs.")
                sha256[f"{name}/{row}"] = checksum
                files[name].append(ImageFile(f"{name}/{row}", names[label]))
        listed = {file.path for file in files["forget"]}
        train, coverage = files["forget"] + files["retain"], self._coverage(len(names))
        inventory = Inventory.take(train, [files["unseen"]], listed, sha256.__getitem__, Ledger(), coverage)
        if not (inventory.validation or inventory.is_of_whole_classes):
            raise InputError(
                "unseen: needs two or more images of retained classes that the model never saw. Those that an earlier "
                "argument has too do not count."
            )
        return inventory

    def images(self, parts: list[list[ImageFile]], inputs: InputCache) -> list[Images]:
        return [self._images(files) for files in parts]

    def _images(self, files: list[ImageFile]) -> Images:
        paths = [file.path for file in files]
        return Images(DatasetReader(self._datasets, paths).load(), class_numbers(files, self._names()), [*paths])

    def _check_classes(self, train: Images, count: int) -> None:
        device = WorkerRuntime.on_best_device().device
        model, images = self._model.build().to(device), ImageSet.on(device, train)

        def guesses(rows: Integers) -> Integers:
            return predict(model, images[rows]).argmax(dim=1).numpy()

        try:
            check_classes(guesses, train.labels[:count], self._names(), self.weak_classes or (), _ADVICE)
        except Diverged as error:
            raise InputError("the model's outputs on these images are not finite. Check its weights.") from error


def _is_given(name: str, items: Any) -> bool:
    return name == "forget" or not (items is None or (isinstance(items, Sized) and not len(items)))
