"""A continual learner as an export stores it: its setting, the tasks so far, and all its state."""

import hashlib
import io
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch

from lethe_ray.data.tasks import Task, Tasks
from lethe_ray.errors import CorruptFileError, InputError
from lethe_ray.methods.continual.base import PaperDefaults, Setting
from lethe_ray.storage import Folder
from lethe_ray.storage.records import FORMAT_VERSION, LEARNER

_CHECKSUM = 32
"""The file ends in the SHA-256 of what comes before, since torch reads damaged tensors without a word."""


@dataclass(frozen=True)
class SavedLearner:
    setting: Setting
    tasks: Tasks
    seed: int
    state: dict[str, Any]

    def serialise(self) -> bytes:
        facts = {"setting": asdict(self.setting), "tasks": list(map(asdict, self.tasks)), "seed": self.seed}
        torch.save(facts | {"state": self.state, "format_version": FORMAT_VERSION}, content := io.BytesIO())
        return content.getvalue() + hashlib.sha256(content.getbuffer()).digest()

    @classmethod
    def load(cls, export: Folder, device: torch.device) -> Self:
        content = export.read(LEARNER)
        if hashlib.sha256(body := content[:-_CHECKSUM]).digest() != content[-_CHECKSUM:]:
            raise CorruptFileError(f"{export.path(LEARNER)} is damaged")
        saved = torch.load(io.BytesIO(body), map_location=device, weights_only=True)
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"{export.path(LEARNER)} is of a later release. Upgrade lethe_ray.")
        setting = Setting(**saved["setting"] | {"paper": PaperDefaults(**saved["setting"]["paper"])})
        return cls(setting, Tasks(tuple(Task(**task) for task in saved["tasks"])), saved["seed"], saved["state"])
