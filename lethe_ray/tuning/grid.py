"""Orders the points of a grid so that each worker goes through trials that share their first epochs."""

from collections.abc import Collection, Iterable

from lethe_ray.config.space import Point, Space
from lethe_ray.errors import BadValue
from lethe_ray.methods.one_shot.base import beginning_of, later_options_of
from lethe_ray.storage import digest


class GridOrder:
    """Holds the points in groups with one beginning, each from its shortest first fit to its longest."""

    def __init__(self, space: Space, points: Iterable[Point]) -> None:
        self._space, self._later = space, later_options_of(space.method)
        self._groups: dict[str, list[Point]] = {}
        for point in points:
            self._groups.setdefault(self._beginning(point), []).append(point)
        for group in self._groups.values():
            group.sort(key=self._lengths)

    def take(self, running: Collection[Point]) -> Point | None:
        """Return a point of the first group that nothing runs, which is the one that the free worker has just left."""
        if not self._groups:
            return None
        busy = set(map(self._beginning, running))
        name = next((name for name in self._groups if name not in busy), next(iter(self._groups)))
        point = self._groups[name].pop(0)
        if not self._groups[name]:
            del self._groups[name]
        return point

    def _beginning(self, point: Point) -> str:
        try:
            return beginning_of(self._space.build(point)) if self._later else digest(point)
        except BadValue:  # a user's rule refuses this point, and its job will say so
            return digest(point)

    def _lengths(self, point: Point) -> list[float]:
        return [value for name in self._later if isinstance(value := point.get(name), int | float)]
