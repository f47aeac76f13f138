import itertools

import pytest

from lethe_ray.one_shot.metrics import METRICS
from lethe_ray.one_shot.scenario import YARDSTICKS
from lethe_ray.records import Manifest, Record
from lethe_ray.report.standings import Standings


class Book:
    """Records with figures chosen by the test."""

    def __init__(self):
        self.records = []
        self._clock = itertools.count(1)

    def add(self, method, number=None, phase="search", seed=0, status="ok", params=None, threads=1, **metrics):
        self.records.append(
            Record(
                id=f"run{len(self.records)}",
                manifest="m",
                scenario="s",
                method=method,
                type="ft",
                trial=None if number is None else f"trial{number}",
                number=number,
                params={} if number is None else params or {"lr": (number + 1) / 100},
                phase=phase,
                seed=seed,
                status=status,
                metrics=metrics,
                curves={"loss/cross_entropy": [(1, 0.5), (2, 0.25)]},
                finished_at=next(self._clock),
                environment={"device": "cpu", "threads": threads},
            )
        )

    def confirm(self, method, *gaps, number=None, **metrics):
        for seed, gap in enumerate(gaps, start=1):
            self.add(method, number, "final", seed, "diverged" if gap is None else "ok", avg_gap=gap or 0, **metrics)

    def standings(self, **changes):
        labels = dict.fromkeys(record.method for record in self.records if record.trial)
        manifest = {
            "id": "m",
            "name": "book",
            "scenarios": [{"label": "default", "key": "s", "settings": {}}],
            "methods": [{"label": label, "type": "ft", "searched": {"lr": "0 to 1"}} for label in labels],
            "metrics": METRICS,
            "yardsticks": YARDSTICKS,
            "objectives": {"avg_gap": "min", "seconds": "min"},
            "require": {},
            "seeds": {"search": [0], "final": [1, 2]},
        }
        return Standings(Manifest(**manifest | changes), self.records)


@pytest.fixture
def book():
    return Book()
