"""What a continual method provides: its options, and a learner that goes through the tasks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Protocol

from lethe_ray.data.tasks import Tasks
from lethe_ray.lazy import Tensor, nn
from lethe_ray.methods.continual.setting import PaperDefaults, Setting
from lethe_ray.methods.lazy import Batch, Context, outputs
from lethe_ray.options import BatchSize, Count, MethodOptions
from lethe_ray.training.recipe import INFERENCE_BATCH


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Learner(ABC):
    """Sees each task's samples once, when it learns them. All that it keeps must be in `parts`."""

    def __init_subclass__(cls) -> None:
        if "predict" in vars(cls):
            raise TypeError("a learner is judged by its `network`, with no output masked, so `predict` is fixed")

    def __init__(self, setting: Setting, context: Context) -> None:
        self.setting = setting
        self.context = context
        self.parts: dict[str, Stateful] = {}
        self.retained: set[int] = set()
        """During `learn`, only the earlier classes."""
        self.suppressed: set[int] = set()
        self.tasks_learned = 0
        self.replayed = 0
        """How many distinct samples the current task has replayed."""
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
        """Deletes what is stored for these classes and ends their replay. It trains nothing, and may be repeated."""
        self.retained -= set(classes)
        self.suppressed |= set(classes)
        self.discard(classes)

    def rehearse(self, *, reset: bool) -> None:
        """Trains on replay alone. `reset` first draws the read-out of the classes anew."""
        raise TypeError(f"{type(self).__name__} has no replay")

    def predict(self, inputs: Tensor) -> Tensor:
        """The likeliest of all the data's classes, the suppressed ones included."""
        return outputs(self.network(), inputs.split(INFERENCE_BATCH)).argmax(1)

    @property
    def stored_samples(self) -> int:
        return 0

    @abstractmethod
    def network(self) -> nn.Sequential:
        """The classifier alone, which is what is judged and exported."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        classes = {"retained": sorted(self.retained), "suppressed": sorted(self.suppressed)}
        return parts | classes | {"tasks_learned": self.tasks_learned, "caveats": self.caveats}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        self.retained, self.suppressed = set(state["retained"]), set(state["suppressed"])
        self.tasks_learned, self.caveats = state["tasks_learned"], state["caveats"]

    @abstractmethod
    def learn_task(self, task: Batch) -> None:
        """Trains on a task's samples, and stores what it will need later."""

    def discard(self, classes: Collection[int]) -> None:
        """For a learner that stores something for each class."""
        return


class ContinualMethod(MethodOptions):
    """Its fields are its keys in a sweep file, and each can be searched. `None` is the paper's value for the data."""

    @abstractmethod
    def learner(self, setting: Setting, context: Context) -> Learner: ...

    def epochs_of_task(self, paper: PaperDefaults, samples: int) -> int:
        """About how many epochs a task with this many samples reports, for the estimate of the time left."""
        return self.declared_epochs()

    def trains_at(self, tasks: Tasks, place: int) -> bool:
        return tasks.all[place].kind == "learn"

    def on_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        learner.suppress(tasks.all[place].classes)

    def after_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        """Whatever training a request calls for. By now no checkpoint holds what `on_request` deleted."""
        if not tasks.learning_under(place):
            learner.caveats.append(_without_replay(tasks, place))

    def warning(self, tasks: Tasks) -> str | None:
        """If these options run on this sequence, but cannot do what it asks."""
        unmet = [place for place in tasks.requests if not tasks.learning_under(place)]
        return _without_replay(tasks, unmet[0]) if unmet else None


class ReplayMethod(ContinualMethod):
    """Replay-To-Suppress (section 4): a class is forgotten because replay leaves it out."""

    about_requests: ClassVar[tuple[str, ...]] = ("suppress", "reset", "rehearsal_size")

    suppress: Literal["fade", "at_once"] = "fade"
    """`fade` waits for the next learn task, as in the paper. A request with none to fade in is trained at once."""
    reset: Literal["always", "if_last", "never"] = "always"
    """When training at once begins with a new read-out. `if_last` is where the request cannot fade afterwards.

    Replay that a model already fits gives almost no gradient, so on its own it leaves the class in place.
    """
    rehearsal_size: Count | None = None
    """The samples in an epoch of training at once."""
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
            if any(self.trains_at(tasks, place) for place in tasks.requests):
                return None
        given = [name for name in idle if name in self.model_fields_set]
        return f"setting {' or '.join(given)} has no effect here, because {reason}." if given else None


def _without_replay(tasks: Tasks, place: int) -> str:
    return (
        f"it has no replay and forgets only while it learns, so it cannot act on task {place + 1}, "
        f"{tasks.all[place]}, which has no learn task to fade in."
    )
