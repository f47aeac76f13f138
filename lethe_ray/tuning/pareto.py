"""Pareto fronts."""

from collections.abc import Mapping, Sequence

import numpy as np

from lethe_ray.storage.records import Direction


def as_costs(metrics: Mapping[str, float], objectives: Mapping[str, Direction]) -> tuple[float, ...]:
    """The objectives in order, signed so that lower is better."""
    return tuple(metrics[name] if way == "min" else -metrics[name] for name, way in objectives.items())


def front(costs: Sequence[Sequence[float]]) -> list[int]:
    """The places of the points that no other dominates, in order of their costs. Equal points are all kept."""
    points = np.array(costs, dtype=float)
    kept: list[int] = []
    # Whatever dominates a point sorts before it, so comparing with the front so far is enough.
    for place in sorted(range(len(costs)), key=lambda place: tuple(costs[place])):
        rivals = points[kept]
        if not ((rivals <= points[place]).all(axis=1) & (rivals < points[place]).any(axis=1)).any():
            kept.append(place)
    return kept
