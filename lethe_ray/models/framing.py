"""How an image is resized and cropped to a model's input size."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from lethe_ray.data.arrays import Pixels, Size


@dataclass(frozen=True)
class Framing:
    mode: str = "squash"
    """timm's `crop_mode`: `center` keeps the proportions, `squash` does not, and `border` pads."""
    crop: float = 1.0
    """The share of each side that is kept."""
    interpolation: str = "bilinear"

    def describe(self, size: Size) -> str:
        height, width = (int(side / self.crop) for side in size)
        resized = {
            "center": f"shorter side to {height}" if height == width else f"to cover {height}x{width}",
            "border": f"padded to {height}x{width}",
        }.get(self.mode, f"squashed to {height}x{width}")
        whole = self.mode != "center" and (height, width) == size
        return f"{resized}, {self.interpolation}, {'no crop' if whole else 'then the centre cropped'}"


TORCHVISION = Framing("center", 0.875)


@dataclass(frozen=True)
class Resizer:
    """A `Transform` that does what timm's evaluation transform does, which also covers torchvision's usual ones."""

    shape: tuple[int, int, int]
    framing: Framing
    fill: tuple[float, ...]

    def __call__(self, image: Image.Image) -> Pixels:
        return np.asarray(_timm_transform(self)(image))


@cache
def _timm_transform(resizer: Resizer) -> Any:
    from timm.data.transforms_factory import create_transform

    framing = resizer.framing
    options: dict[str, Any] = {
        "interpolation": framing.interpolation,
        "crop_pct": framing.crop,
        "crop_mode": framing.mode,
    }
    return create_transform(resizer.shape, mean=resizer.fill, normalize=False, **options)
