"""The latest checkpoint of each job in progress, in `checkpoints/<job>/`. Any executor can resume from it."""

import io
import logging
import zipfile
from collections.abc import Collection

from lethe_ray.storage import Folder

logger = logging.getLogger(__name__)
_STATE = "state.pt"
_LATEST = f"latest/{_STATE}"


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def save(self, job: str, content: bytes) -> None:
        (self._folder / job).write(_LATEST, content)

    def has(self, job: str) -> bool:
        return (self._folder / job).exists(_LATEST)

    def load(self, job: str) -> bytes | None:
        """Return the newest intact checkpoint. Older releases wrote `checkpoint_<time>/`, which sorts before ours."""
        folder = self._folder / job
        for name in reversed([name for name in folder.files() if name.endswith(_STATE)]):
            if _is_intact(content := folder.read(name)):
                return content
            logger.warning("%s is damaged, and is not used.", folder.path(name))
        return None

    def remove(self, job: str) -> None:
        self._folder.remove_folder(job)

    def keep_only(self, jobs: Collection[str]) -> None:
        for name in self._folder.files():
            if name.partition("/")[0] not in jobs:
                self._folder.remove(name)


def _is_intact(content: bytes) -> bool:
    """Verify the checksums in torch.save's zip archive, which torch.load does not check."""
    try:
        return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    except Exception:  # damage can derail the reader in many ways
        return False
