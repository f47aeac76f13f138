"""From what was measured after each task to a run's metrics, curves and grids."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from lethe_ray.continual.course import Stop
from lethe_ray.continual.metrics import ByClass, judge, pooled
from lethe_ray.continual.tasks import Tasks
from lethe_ray.records import Curves, Grid

ACCURACY, COSTS = "accuracy by class and task", "costs by task"


def metrics_of(tasks: Tasks, stops: Sequence[Stop], counts: ByClass) -> dict[str, float]:
    return judge(tasks, [stop.accuracy for stop in stops], counts) | {
        "stored_samples": stops[-1].stored_samples,
        "replay_size": max(stop.replay_size for stop in stops),
        "seconds": stops[-1].seconds,
    }


def curves_of(tasks: Tasks, stops: Sequence[Stop], counts: ByClass) -> Curves:
    """These count tasks, from 1, where the others count epochs."""
    curves = {f"by_task/{name}": list(enumerate(values, start=1)) for name, values in _costs(stops).items()}
    for place, stop in enumerate(stops):
        for kind, name in (("learn", "retained_acc"), ("suppress", "suppressed_acc")):
            if classes := [number for number, state in tasks.states(place).items() if state == kind]:
                curves.setdefault(f"by_task/{name}", []).append((place + 1, pooled(stop.accuracy, counts, classes)))
    return curves


def grids_of(tasks: Tasks, stops: Sequence[Stop], names: Sequence[str]) -> dict[str, Grid]:
    columns = [f"{place} {task}" for place, task in enumerate(tasks, start=1)]
    states = [tasks.states(place) for place in range(len(tasks))]
    classes, costs = tasks.classes, _costs(stops)
    return {
        ACCURACY: Grid(
            rows=[str(number) if names[number] == str(number) else f"{number} {names[number]}" for number in classes],
            columns=columns,
            values=[[round(stop.accuracy[number], 6) for stop in stops] for number in classes],
            shaded=True,
            marked=[[state.get(number) == "suppress" for state in states] for number in classes],
            caption="Accuracy after each task (L learns, S suppresses). A frame marks a suppressed class.",
        ),
        COSTS: Grid(rows=list(costs), columns=columns, values=list(costs.values())),
    }


def _costs(stops: Sequence[Stop]) -> Mapping[str, list[float]]:
    return {
        "seconds": [later - earlier for earlier, later in pairwise([0, *(stop.seconds for stop in stops)])],
        "stored_samples": [stop.stored_samples for stop in stops],
        "replay_size": [stop.replay_size for stop in stops],
    }
