"""Applies a method to the user's model, and evaluates it against images that the model never saw."""

from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch

from lethe_ray.data.arrays import Images
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import BadValue, counted, some_of
from lethe_ray.evaluation.chance import near_chance_warnings
from lethe_ray.evaluation.deletion import FEW, LOST_CLASSES, caveats, effective_count
from lethe_ray.evaluation.one_shot import ORIGINAL, ModelOutputs
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.spec import LEDGER
from lethe_ray.models.trained import TrainedModel
from lethe_ray.scenarios.base import Outcome, Reference
from lethe_ray.scenarios.deletion.ledger import Ledger
from lethe_ray.scenarios.partition import Partition
from lethe_ray.scenarios.unlearning import Bench, Logits, UnlearningScenario, labels_of
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.records import SPLITS, Metrics, Split
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.loop import predict
from lethe_ray.training.runtime import WorkerRuntime


class Deletion(UnlearningScenario):
    """A deletion request. The user's weights are sent to the workers with it, and never written to the storage."""

    scenario_type = "deletion"

    def __init__(
        self,
        train: Images,
        test: Images,
        labels: list[str],
        model: TrainedModel,
        partition: Partition,
        ledger: Ledger | None,
        assumed: dict[str, str],
        *,
        augment: bool = False,
    ) -> None:
        dataset = Dataset(train, test, labels, digest([train.fingerprint(), len(labels)]), test.fingerprint())
        super().__init__(dataset, model.factory, partition, augment=augment)
        self.model = model
        self.ledger = ledger
        self.assumed = assumed
        self.own_file_names = tuple(model.sha256)
        rows = [hash_array(part) for part in (partition.trained, partition.forget(seed=0))]
        dtypes = sorted(map(str, set(model.dtypes.values())))
        self.key = digest(["deletion", dataset.train_key, dataset.test_key, rows, model.factory.key(), dtypes, augment])

    def references(self, seed: int) -> list[Reference]:
        return []

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None:
        raise AssertionError("a deletion has no reference to train")

    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> Classifier:
        return self.model.build().to(runtime.device)

    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        model, parts = self.reference_model(ORIGINAL, seed, cache, runtime), self.parts(seed, split, runtime)
        logits = {part: predict(model, images) for part, images in parts.items()}
        metrics = evaluate(self.scenario_type, ModelOutputs(logits, labels_of(parts), seed, 0.0, {}, {}))
        metrics |= self._further_metrics(model.serialise(), Bench(parts, seed, split, cache, runtime))
        warnings = near_chance_warnings(logits, parts, "Check its weights, its labels and its preprocessing.")
        return {ORIGINAL: Outcome("ok", metrics, caveats=warnings)}

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        files = self.model.pack(self.model.as_stored(safetensors.torch.load(weights)))
        return files | ({LEDGER: self.ledger.serialise()} if self.ledger else {})

    def comparable(self, split: Split) -> dict[str, tuple[int, float]]:
        """Count the forgotten and held-out images of each listed class. The latter is infinite if none is retained."""
        labels, names = self.dataset.train.labels, self.dataset.class_names
        held_out = labels[self.partition.validation] if split == "validation" else self.dataset.test.labels
        parts = labels[self.partition.forget(seed=0)], labels[self.partition.retain(seed=0)], held_out
        forgotten, retained, unseen = (np.bincount(part, minlength=len(names)) for part in parts)
        unseen = np.where(retained + unseen, unseen, np.inf)
        return {names[label]: (int(forgotten[label]), float(unseen[label])) for label in np.flatnonzero(forgotten)}

    def size_notes(self) -> list[str]:
        """Return a note for each set that is too small to judge by. Raise `BadValue` if none can be judged at all."""
        count, splits = self.partition.forget_count, [self.comparable(split) for split in SPLITS.values()]
        unseen = min(effective_count(classes.values()) for classes in splits)
        notes = [
            f"the list is too short to judge: with {counted(count, 'image')}, one more or less that is classified "
            f"correctly moves forget_acc by {100 / count:.0f} points. The figures say little below {FEW} images."
        ] * (count < FEW)
        if self.partition.whole_classes:
            return notes
        if not unseen:
            raise BadValue((), "has too few held-out images of the listed images' classes to compare with. Add some.")
        if lacking := sorted({name for classes in splits for name, (_, held_out) in classes.items() if not held_out}):
            notes.append(
                f"validation or test has no image of {some_of(list(map(ascii, lacking)), 20)}, so the target for those "
                "listed images comes from other classes."
            )
        if unseen < FEW:
            notes.append(
                f"the held-out images of the listed classes, weighted as the list is, count as {unseen}: too few to "
                "judge well."
            )
        return notes

    def as_exported(self, weights: bytes) -> bytes:
        """Round the weights to their stored dtype, since a small update can vanish in half precision."""
        tensors = safetensors.torch.load(weights)
        stored = self.model.as_stored(tensors)
        return safetensors.torch.save({name: stored[name].to(value.dtype) for name, value in tensors.items()})

    def _caveats(self, metrics: Metrics, logits: Logits, bench: Bench) -> list[str]:
        count = self.partition.forget_count
        unseen = count if self.partition.whole_classes else effective_count(self.comparable(bench.split).values())
        lost = [ascii(self.dataset.class_names[label]) for label in self._lost_classes(logits, bench)]
        return caveats(metrics, count, unseen) + [f"{LOST_CLASSES}: {some_of(lost)}."] * bool(lost)

    def _lost_classes(self, logits: Logits, bench: Bench) -> list[int]:
        """Return the retained classes with less than a quarter of the right answers that the model came with."""
        sets = [bench.parts[part] for part in ("retain", "test")]
        labels = torch.cat([images.labels for images in sets]).cpu()
        right = torch.cat([logits["retain"], logits["test"]]).argmax(dim=1) == labels
        hits, counts = (torch.bincount(one, minlength=self.factory.classes) for one in (labels[right], labels))
        if not (suspect := 4 * hits < counts).any():
            return []
        original, before = (
            self.reference_model(ORIGINAL, bench.seed, bench.cache, bench.runtime),
            torch.zeros_like(hits),
        )
        for images in filter(len, (images[suspect.to(images.labels.device)[images.labels]] for images in sets)):
            own = images.labels.cpu()
            before += torch.bincount(own[predict(original, images).argmax(dim=1) == own], minlength=len(hits))
        return [int(label) for label in (4 * hits < before).nonzero()]
