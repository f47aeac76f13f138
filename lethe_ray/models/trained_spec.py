"""The `model` section of a deletion, which can also say how the model's owner prepares an image."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from lethe_ray.errors import BadValue
from lethe_ray.models.spec import ModelSpec
from lethe_ray.options import Portion

_MODES = "squash", "center", "border"


class TrainedSpec(ModelSpec):
    resize: str | None = None
    """One of timm's crop modes, or the length of the shorter side before the centre is cropped."""
    crop: Portion | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] | None = None
    exif: bool | None = None
    """Whether images are rotated as their EXIF tags say."""
    bgr: bool | None = None
    """Whether the channels are in OpenCV's order."""

    @field_validator("resize", mode="before")
    @classmethod
    def _mode_or_side(cls, given: Any) -> str | None:
        text = "center" if given == "centre" else str(given)
        if given is not None and text not in _MODES and not (text.isdecimal() and 0 < int(text) <= 4096):
            raise ValueError(f"must be {', '.join(_MODES)}, or the shorter side before the crop, such as 256.")
        return None if given is None else text

    @model_validator(mode="after")
    def _one_crop(self) -> Self:
        if self.crop and self.shorter_side:
            raise BadValue(("crop",), "follows from `resize` and the input size. Remove it.")
        return self

    @property
    def shorter_side(self) -> int | None:
        return int(self.resize) if self.resize and self.resize.isdecimal() else None

    def over(self, earlier: dict[str, Any]) -> Self:
        """Return this section, with the options of an earlier request wherever it has none."""
        own = self.model_dump(exclude_none=True, exclude={"pretrained"})
        kept = {key: value for key, value in earlier.items() if not (key == "crop" and self.shorter_side)}
        return self.parse(kept | own).for_images(self.image_size) if kept else self
