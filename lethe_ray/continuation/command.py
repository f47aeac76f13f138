"""Takes an exported learner through new tasks, and exports it again."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lethe_ray.continuation.export import Export
from lethe_ray.continuation.new_data import Part, open_data
from lethe_ray.data.arrays import class_number, class_title
from lethe_ray.data.images import Batch
from lethe_ray.data.tasks import Kind, Task, Tasks
from lethe_ray.deletion.command import NOT_FORGOTTEN_STATUS
from lethe_ray.errors import BadValue, Diverged, InputError, SweepError, counted, show, some_of, suggest
from lethe_ray.methods.continual.base import Learner
from lethe_ray.scenarios.continual.saved import SavedLearner
from lethe_ray.scenarios.continual.task_loop import without_denormals
from lethe_ray.storage import Folder, display_path, local_path
from lethe_ray.training.context import Context
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

logger = logging.getLogger(__name__)
Written = Sequence[tuple[Kind, Sequence[str]]]


def go_on(location: str, written: Written, data: str | None, out: str) -> int:
    """Run the tasks in their order, and return the exit status."""
    target, runtime = _free_folder(out), WorkerRuntime.on_best_device()
    if not written:
        raise InputError("give at least one task, with --learn or --suppress.")
    if data is None and any(kind == "learn" for kind, _ in written):
        raise InputError("--learn: needs the images of its classes. Give them with --data.")
    export = Export.open(local_path(location, Path.cwd()), runtime.device)
    train, held_out = (None, None) if data is None else open_data(data, export.image_shape)
    names, earlier = list(export.config["label_names"]), export.saved.tasks
    tasks = _extended(earlier, written, names, set(train.names if train else ()))
    context = Context(derive_seed(export.saved.seed, "continue", len(earlier)), runtime)
    try:
        with export.type.wrap_user_errors("cannot go on"), without_denormals():
            learner = _restored(export, len(names), context)
            for index, task in enumerate(tasks.all[len(earlier) :], len(earlier)):
                logger.info(f"Task {index + 1}: {task.kind} {_titles(task.classes, names)}.")
                if task.kind == "learn":
                    assert train
                    learner.learn(_samples(export, train, task.classes, names))
                else:
                    export.method.on_request(learner, tasks, index)
                    export.method.after_request(learner, tasks, index)
            if held_out:
                _log_accuracy(export, learner, held_out, tasks, names)
    except Diverged as error:
        raise SweepError(f"the method diverged ({error}), so nothing is written.") from error
    saved = SavedLearner(learner.setting, tasks, export.saved.seed, learner.state_dict())
    export.write_next(target, learner, saved, names)
    for caveat in dict.fromkeys(learner.caveats):
        logger.warning(f"{export.type.name}: {caveat}")
    logger.info(f"It retains {_titles(tasks.retained, names)}, and keeps {learner.stored_bytes:,} bytes.")
    logger.info(f"Model: {display_path(str(target))}")
    if not any(kind == "suppress" for kind, _ in written):
        return 0
    logger.info(f"To complete the request, destroy {location} and every earlier model, with any sweep that made one.")
    return NOT_FORGOTTEN_STATUS if learner.caveats else 0


def _free_folder(out: str) -> Path:
    if not out or "://" in out:
        raise InputError(f"--out {out!a}: give a path on this machine.")
    (folder := Folder.at(out)).check_usable()
    if (path := Path(folder.location)).exists() and any(path.iterdir()):
        raise InputError(f"--out {out}: is not empty. Choose a new folder.")
    return path


def _extended(tasks: Tasks, written: Written, names: list[str], learnable: set[str]) -> Tasks:
    """Return the sequence with the new tasks. A class that the model has no output for is appended to `names`."""
    for kind, classes in written:
        numbers = set[int]()
        for text in classes:
            names += [text] * (kind == "learn" and text in learnable and text not in names)
            numbers.add(number := _number(text, names, kind, learnable))
            if kind == "learn" and names[number] not in learnable:
                raise InputError(f"--learn {show(text)}: --data has no training image of that class.")
            if kind == "learn" and number in tasks.retained:
                raise InputError(
                    f"--learn {show(text)}: the model has that class, and would lose what it knows of it. To learn it "
                    "anew from --data alone, put --suppress with that class first."
                )
            if kind == "suppress" and number not in tasks.retained:
                state = "is already suppressed" if number in tasks.classes else "was never learned"
                raise InputError(f"--suppress {show(text)}: that class {state}.")
        tasks = Tasks((*tasks.all, Task(kind, tuple(sorted(numbers)))))
    if not tasks.retained:
        raise InputError("--suppress: would leave no class. Destroy the model instead.")
    return tasks


def _number(text: str, names: list[str], kind: Kind, learnable: set[str]) -> int:
    try:
        return class_number(int(text) if text.isdecimal() and len(text) < 10 and text not in names else text, names)
    except BadValue as error:
        known = sorted(learnable) if kind == "learn" else names
        raise InputError(f"--{kind} {show(text)}: there is no such class. {suggest(text, known)}") from error


def _restored(export: Export, classes: int, context: Context) -> Learner:
    learner = export.method.learner(setting := export.saved.setting, context)
    learner.load_state_dict(export.saved.state | {"caveats": []})
    if classes == setting.classes:
        return learner
    wider = export.method.learner(replace(setting, classes=classes), context)
    wider.take_over(learner)
    return wider


def _samples(export: Export, part: Part, classes: Sequence[int], names: list[str]) -> Batch:
    numbers = {names[number]: number for number in classes}
    rows = part.rows_of(numbers)
    labels = [numbers[part.names[row]] for row in rows]
    return Batch(export.inputs(part.read(rows)), torch.tensor(labels, device=export.device))


def _log_accuracy(export: Export, learner: Learner, held_out: Part, tasks: Tasks, names: list[str]) -> None:
    present = set(held_out.names)
    for state, classes in (("retained", tasks.retained), ("suppressed", tasks.suppressed)):
        if measured := [number for number in classes if names[number] in present]:
            samples = _samples(export, held_out, measured, names)
            right = (learner.predict(samples.images) == samples.labels.cpu()).double().mean()
            images = f"{counted(len(samples), 'held-out image')} of the {state} {_titles(measured, names)}"
            logger.info(f"Accuracy on {images}: {100 * right:.1f}%.")


def _titles(classes: Sequence[int], names: list[str]) -> str:
    return some_of([class_title(number, names) for number in classes], 10)
