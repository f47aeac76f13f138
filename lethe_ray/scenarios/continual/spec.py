"""The `scenario` section of a sweep file, for `type: continual`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import field_validator, model_validator

from lethe_ray.data.arrays import class_title
from lethe_ray.data.spec import DataSpec
from lethe_ray.data.tasks import MAX_TASKS, NAMED, Tasks, TaskSpec, notation
from lethe_ray.errors import BadValue, NotThereYet, suggest, under
from lethe_ray.evaluation.continual import JOINT, OF_REQUESTS
from lethe_ray.methods.continual.base import FASHION, LATENT, MNIST, ContinualMethod, Setting
from lethe_ray.methods.continual.exact import Exact
from lethe_ray.methods.continual.network import NetworkTraining
from lethe_ray.models.spec import NetworkName
from lethe_ray.options import Options
from lethe_ray.scenarios.base import InputCache, ScenarioSpec
from lethe_ray.scenarios.continual.encoder import NONE, SUPCON, EncoderSpec
from lethe_ray.scenarios.partition import TaskPartition
from lethe_ray.storage.records import ReferenceRoles

if TYPE_CHECKING:
    from lethe_ray.scenarios.continual.scenario import Continual

_JOINT_EPOCHS = 200


class NetworkSpec(Options):
    name: NetworkName


class ContinualSpec(ScenarioSpec):
    method_base = ContinualMethod
    default_objectives = {"retention": "max", "suppression": "max", "stored_samples": "min"}
    roles = ReferenceRoles(target=JOINT)

    type: Literal["continual"]
    data: DataSpec
    encoder: EncoderSpec | None = None
    """The default is the paper's encoder for CIFAR-10 and SVHN, and otherwise none."""
    model: NetworkSpec | None = None
    """The default is the paper's network for this data and method."""
    tasks: str | list[TaskSpec]
    training: NetworkTraining = NetworkTraining()
    """The training options of the joint baseline."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _named_or_listed(cls, given: Any) -> Any:
        if isinstance(given, str):
            if given not in NAMED:
                raise ValueError(f"unknown sequence. {suggest(given, NAMED)}")
            return given
        if not isinstance(given, list) or not given:
            raise ValueError("must be ciul_a, ciul_b or a list of tasks, as in [{learn: [0, 1]}, {suppress: [1]}].")
        if len(given) > MAX_TASKS:
            raise ValueError(f"has {len(given):,} tasks; the limit is {MAX_TASKS:,}.")
        tasks = []
        for index, task in enumerate(given):
            with under(index):
                tasks.append(TaskSpec.parse(task))
        return tasks

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        if self._encoder and self.model and self.model.name == "cnn1":
            raise BadValue(("model", "name"), "cnn1 needs pixels, not features. Use dnn2, or encoder: {name: none}.")
        return self

    def label_of(self, key: str, value: Any) -> str:
        if key == "tasks" and not isinstance(value, str):
            return " ".join(notation(task.kind, task.classes) for task in self._written)
        return super().label_of(key, value)

    def unmeasured(self) -> Mapping[str, str]:
        if any(task.kind == "suppress" for task in self._written):
            return {}
        return dict.fromkeys(OF_REQUESTS, "the sequence has no suppress task")

    def method_check(self, inputs: InputCache) -> Callable[[Options], str | None]:
        if encoder := self._encoder:
            with under("encoder"):
                inputs.cached(encoder.check, "check", repr(encoder))
        tasks = self._tasks_if_known(inputs)

        def check(method: Options) -> str | None:
            assert isinstance(method, ContinualMethod)
            if isinstance(method, Exact) and encoder:
                return _exact_on_features(method, encoder)
            return method.warning(tasks) if tasks else None

        return check

    def check(self, inputs: InputCache) -> None:
        self._tasks_if_known(inputs)
        self._partition(inputs)

    def prepare(self, inputs: InputCache) -> Continual:
        from lethe_ray.scenarios.continual.inputs import Features, Pixels  # these import torch
        from lethe_ray.scenarios.continual.scenario import Continual

        selection, partition = inputs.selection(self.data), self._partition(inputs)
        dataset = inputs.decoded(selection)
        names = dataset.class_names
        if suppressed := self._tasks(names).suppressed:
            inputs.notes.append(f"suppressed at the end: {', '.join(class_title(one, names) for one in suppressed)}.")
        given: Pixels | Features = Pixels(dataset)
        paper = FASHION if self.data.name == "fashion_mnist" else MNIST
        if spec := self._encoder:
            shape = given.shape
            with under("encoder"):
                encoder = inputs.cached(lambda: spec.build(shape, download=inputs.download), repr(spec), shape)
            given, paper = Features(dataset, encoder, partition.encoder, partition.tasks), LATENT
        network, solver = (self.model.name,) * 2 if self.model else (paper.network, MNIST.network)
        setting = Setting(given.shape, len(names), paper, network, solver)
        return Continual(given, partition, self._tasks(names), setting, self.training.recipe(_JOINT_EPOCHS))

    @property
    def _encoder(self) -> EncoderSpec | None:
        if self.encoder is None:
            return EncoderSpec(name=SUPCON) if self.data.name in ("cifar10", "svhn") else None
        return None if self.encoder.name == NONE else self.encoder

    @property
    def _written(self) -> list[TaskSpec]:
        return NAMED[self.tasks] if isinstance(self.tasks, str) else self.tasks

    @contextmanager
    def _about_tasks(self) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            if isinstance(self.tasks, str):
                raise BadValue(("tasks",), f"needs the classes 0 to 9: {error.problem}") from None
            raise BadValue(("tasks", *error.key), error.problem) from None

    def _tasks(self, names: Sequence[str]) -> Tasks:
        with self._about_tasks():
            return Tasks.of(self._written, names)

    def _tasks_if_known(self, inputs: InputCache) -> Tasks | None:
        """Return the tasks, or `None` if they need class names from a data set that is not downloaded yet."""
        try:
            return self._tasks(inputs.selection(self.data).source.class_names)
        except NotThereYet:
            count = self.data.class_count
            numbered = all(type(given) is int for task in self._written for given in task.classes)
            return self._tasks([str(number) for number in range(count)]) if count and numbered else None

    def _partition(self, inputs: InputCache) -> TaskPartition:
        selection = inputs.selection(self.data)
        training = self._encoder.contrastive if self._encoder else None
        partition = TaskPartition.of(selection.train_labels, training.share if training else 0)
        tasks = self._tasks(selection.source.class_names)
        with self._about_tasks():
            partition.check(tasks, selection.train_labels, selection.test_labels)
        return partition


def _exact_on_features(method: Exact, encoder: EncoderSpec) -> str | None:
    if encoder.contrastive:
        return "the encoder supcon learns from every class, so only the head forgets exactly. Use a pretrained one."
    given = sorted(method.model_fields_set)
    return f"setting {' or '.join(given)} has no effect here, because an encoder gives the features." if given else None
