"""The base classes of continual methods and of their learners, and the `Setting` that a learner is built for."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

from lethe_ray.data.tasks import Tasks
from lethe_ray.lazy import Tensor, nn, torch
from lethe_ray.methods.lazy import Batch, Context, outputs
from lethe_ray.models.spec import NetworkName
from lethe_ray.options import BatchSize, Count, MethodOptions
from lethe_ray.training.recipe import INFERENCE_BATCH


@dataclass(frozen=True)
class PaperDefaults:
    """The defaults that depend on the data (Replay-To-Suppress, section 5.1)."""

    name: str
    network: NetworkName
    epochs: int
    stored_per_class: int
    vae_widths: tuple[int, ...]
    vae_latent: int
    components: int
    sigma_reset: float


MNIST = PaperDefaults("mnist", "dnn1", 100, 50, (512, 256, 128), 25, 100, 0.5)
FASHION = PaperDefaults("fashion_mnist", "cnn1", 100, 50, (512, 256, 128), 50, 256, 0.5)
LATENT = PaperDefaults("latent", "dnn2", 200, 100, (1024, 512, 256), 100, 256, 0.25)


@dataclass(frozen=True)
class Setting:
    """The problem that a learner is built for: its input shape, number of classes and default networks."""

    shape: tuple[int, ...]
    """The shape of one input: (channels, height, width), or (features,)."""
    classes: int
    paper: PaperDefaults
    network: NetworkName
    solver: NetworkName
    """The classifier of DGR and SA."""


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Learner(ABC):
    """The model and memory of a continual method. It sees each task's samples once, when it learns them.

    Attributes:
        parts: All its state, as objects with `state_dict` and `load_state_dict`. Checkpoints hold nothing else.
        retained: The classes that it should know. During `learn_task`, those of the new task are not among them.
        suppressed: The classes that it has been asked to forget.
        replayed: The number of distinct samples that the current task has replayed.
    """

    def __init_subclass__(cls) -> None:
        if "predict" in vars(cls):
            raise TypeError("a learner is judged by its `network`, with no output masked, so `predict` is fixed")

    def __init__(self, setting: Setting, context: Context) -> None:
        self.setting = setting
        self.context = context
        self.parts: dict[str, Stateful] = {}
        self.retained: set[int] = set()
        self.suppressed: set[int] = set()
        self.tasks_learned = 0
        self.replayed = 0
        self.caveats: list[str] = []

    def learn(self, task: Batch) -> None:
        classes = set(task.classes)
        self.discard(classes)  # a class that is learned again starts from its real samples
        self.retained -= classes
        self.suppressed -= classes
        self.learn_task(task)
        self.retained |= classes
        self.tasks_learned += 1

    def suppress(self, classes: Collection[int]) -> None:
        """Delete what is stored for `classes` and stop replaying them. This trains nothing and is idempotent."""
        self.retained -= set(classes)
        self.suppressed |= set(classes)
        self.discard(classes)

    def rehearse(self, *, reset: bool) -> None:
        """Act on a request at once by training on replay alone. Only a `ReplayMethod` calls this.

        Args:
            reset: Whether to initialise the output layer anew first.
        """
        raise TypeError(f"{type(self).__name__} has no replay")

    def predict(self, inputs: Tensor) -> Tensor:
        """Return the most likely class of each input, without masking the suppressed classes."""
        return outputs(self.network(), inputs.split(INFERENCE_BATCH)).argmax(1)

    @property
    def stored_samples(self) -> int:
        """The number of real training samples that it holds."""
        return 0

    @property
    def stored_bytes(self) -> int:
        """The size of every tensor in `parts`: networks, optimizer state, samples and sums alike."""
        storages = (tensor.untyped_storage() for tensor in _tensors_in(self.state_dict()))
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    @abstractmethod
    def network(self) -> nn.Sequential:
        """Return the classifier to evaluate and export: a flat `nn.Sequential` with an output for each class."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        classes = {"retained": sorted(self.retained), "suppressed": sorted(self.suppressed)}
        return parts | classes | {"tasks_learned": self.tasks_learned, "caveats": self.caveats}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        self.retained, self.suppressed = set(state["retained"]), set(state["suppressed"])
        self.tasks_learned, self.caveats = state["tasks_learned"], state["caveats"]

    def take_over(self, earlier: Self) -> None:
        """Go on from a learner with fewer classes. Networks keep their new outputs, and optimizers start anew."""
        state = earlier.state_dict()
        for name, part in self.parts.items():
            if isinstance(part, torch.nn.Module):
                state[name] = {key: grown(state[name][key], new) for key, new in part.state_dict().items()}
            elif isinstance(part, torch.optim.Optimizer):
                state[name] = part.state_dict()
        self.load_state_dict(state)

    @abstractmethod
    def learn_task(self, task: Batch) -> None:
        """Train on `task`, which holds all of one task's samples, and store what later tasks will need."""

    def discard(self, classes: Collection[int]) -> None:
        """Delete whatever is stored for `classes`. By default nothing is."""
        return


class ContinualMethod(MethodOptions):
    """The base class of continual methods. Its fields are its sweep keys, and `None` means the paper's value."""

    @abstractmethod
    def learner(self, setting: Setting, context: Context) -> Learner:
        """Return a new, untrained learner.

        Args:
            setting: The input shape and the number of classes.
            context: The run's seed, device and checkpoints.
        """

    def epochs_of_task(self, paper: PaperDefaults, samples: int) -> int:
        """Estimate how many epochs a task with this many samples reports, for the time estimate."""
        return self.declared_epochs()

    def trains_at(self, tasks: Tasks, place: int) -> bool:
        return tasks.all[place].kind == "learn"

    def on_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        learner.suppress(tasks.all[place].classes)

    def after_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        """Train as the request at index `place` requires. No checkpoint still holds what `on_request` deleted."""
        if not tasks.learning_under(place):
            learner.caveats.append(_without_replay(tasks, place))

    def warning(self, tasks: Tasks) -> str | None:
        """Return a warning if these options run on `tasks` but cannot do what the tasks ask."""
        unmet = [index for index in tasks.requests if not tasks.learning_under(index)]
        return _without_replay(tasks, unmet[0]) if unmet else None


class ReplayMethod(ContinualMethod):
    """A method that forgets a class by leaving it out of the replay (Replay-To-Suppress, section 4)."""

    about_requests: ClassVar[tuple[str, ...]] = ("suppress", "reset", "rehearsal_size")

    suppress: Literal["fade", "at_once"] = "fade"
    """`fade` waits for the next learn task, as in the paper. A request that cannot fade is trained at once anyway."""
    reset: Literal["always", "if_last", "never"] = "always"
    """When training at once starts from a new output layer. `if_last` means only if the request cannot fade later.

    Replay that a model already fits gives almost no gradient, so on its own it does not remove the class.
    """
    rehearsal_size: Count | None = None
    """The number of samples in an epoch of training at once."""
    rts_filter: bool = True
    """False is the control: requests are ignored, and every class ever learned is replayed."""
    batch_size: BatchSize = 128

    def rehearsal_samples(self, classes: int) -> int:
        return self.rehearsal_size or 10_000

    def rehearsal_steps(self, classes: int) -> int:
        return math.ceil(self.rehearsal_samples(classes) / self.batch_size)

    def trains_at(self, tasks: Tasks, place: int) -> bool:
        if tasks.all[place].kind == "learn":
            return True
        return self.rts_filter and (self.suppress == "at_once" or not tasks.can_fade(place))

    def on_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        if self.rts_filter:
            super().on_request(learner, tasks, place)

    def after_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        if not self.rts_filter:
            learner.caveats.append("it is a control that ignores every request, and no way to forget.")
        elif self.trains_at(tasks, place):
            learner.rehearse(reset=self.reset == "always" or (self.reset == "if_last" and not tasks.can_fade(place)))

    def warning(self, tasks: Tasks) -> str | None:
        idle, reason = self.about_requests, "no request is acted on"
        if self.rts_filter and tasks.requests:
            idle, reason = ("reset", "rehearsal_size"), "no request is trained at once"
            if any(self.trains_at(tasks, index) for index in tasks.requests):
                return None
        given = [name for name in idle if name in self.model_fields_set]
        return f"setting {' or '.join(given)} has no effect here, because {reason}." if given else None


def grown(old: Any, new: Any) -> Any:
    """Return a copy of the tensor `new` that starts with `old` in every dimension. Any other `old` stays as it is."""
    if not torch.is_tensor(old):
        return old
    larger = new.detach().clone()
    larger[tuple(map(slice, old.shape))] = old
    return larger


def _tensors_in(state: Any) -> Iterator[Tensor]:
    if torch.is_tensor(state):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for value in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors_in(value)


def _without_replay(tasks: Tasks, index: int) -> str:
    return (
        f"it has no replay and forgets only while it learns, so it cannot act on task {index + 1}, "
        f"{tasks.all[index]}, which has no learn task to fade in."
    )
