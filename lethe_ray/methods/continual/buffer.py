"""Experience replay's memory: a reservoir for each class."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import Batch


class Reservoirs:
    """Each arriving sample draws a random priority, and a class keeps its highest.

    That is reservoir sampling: what is kept is a uniform draw from all that the class has been offered.
    """

    def __init__(self, per_class: int, device: torch.device) -> None:
        self._per_class = per_class
        self._device = device
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}

    def __len__(self) -> int:
        return sum(len(images) for images, _ in self._kept.values())

    def offer(self, samples: Batch) -> None:
        for number in samples.classes:
            images = samples.images[samples.labels == number]
            priorities = torch.rand(len(images), device=self._device)
            if number in self._kept:
                old_images, old_priorities = self._kept[number]
                images, priorities = torch.cat([old_images, images]), torch.cat([old_priorities, priorities])
            highest = priorities.topk(min(self._per_class, len(images))).indices
            # Indexing copies. A view would carry the whole task's samples into every checkpoint.
            self._kept[number] = images[highest], priorities[highest]

    def remove(self, classes: Iterable[int]) -> None:
        for number in classes:
            self._kept.pop(number, None)

    def contents(self) -> Batch | None:
        parts = [
            Batch(images, torch.full((len(images),), number, device=self._device))
            for number, (images, _) in sorted(self._kept.items())
        ]
        return Batch.join(parts) if len(self) else None

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self._kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._kept = dict(state["kept"])
