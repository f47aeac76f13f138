"""Image sets that stay uint8 on the device or are streamed, and the transforms that work on whole batches of them."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.arrays import Images, Integers, Pixels
from lethe_ray.data.streamed import Streamed

_PAD = 4
_BATCHES_AHEAD = 2
_SHARE_OF_GPU = 0.25
"""A pool that needs more of the GPU's free memory stays on the CPU, and each batch is copied over."""


@dataclass(frozen=True)
class Batch:
    """Inputs and their labels on the device. It supports `len`, and indexing by row numbers or a mask."""

    images: Tensor
    """Floats from 0 to 1 at the model's input shape, or an encoder's features."""
    labels: Tensor

    @classmethod
    def join(cls, parts: Sequence["Batch"]) -> "Batch":
        return cls(torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts]))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor) -> "Batch":
        rows = indices.nonzero()[:, 0] if indices.dtype == torch.bool else indices
        return Batch(self.images.index_select(0, rows), self.labels.index_select(0, rows))

    @property
    def classes(self) -> list[int]:
        return [int(label) for label in self.labels.unique().tolist()]

    def is_of(self, classes: Collection[int]) -> Tensor:
        return torch.isin(self.labels, self.labels.new_tensor(list(classes)))

    def split(self, size: int) -> list["Batch"]:
        return [Batch(*pair) for pair in zip(self.images.split(size), self.labels.split(size), strict=True)]


@dataclass(frozen=True)
class ImageBatch(Batch):
    """A `Batch` of `images` and `labels`, with the `rows` that they have in the pool of their `ImageSet`."""

    rows: Tensor


@dataclass(frozen=True)
class ImageSet:
    """Some rows of a pool of images, with `len`, indexing and `+`. Subsets share the pool, so they cost no memory."""

    pool: Tensor | Streamed
    pool_labels: Tensor
    rows: Tensor
    ahead: tuple[Tensor, ...] = ()
    """The rows of the batches that follow this one, which a streamed pool reads in the background."""

    @classmethod
    def on(cls, device: torch.device, images: Images) -> "ImageSet":
        pool = images.pixels if isinstance(images.pixels, Streamed) else _resident(images.pixels, device)
        return cls(pool, torch.tensor(images.labels, device=device), torch.arange(len(pool), device=device))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | Integers | slice) -> "ImageSet":
        return replace(self, rows=self.rows[indices if isinstance(indices, slice | Tensor) else torch.tensor(indices)])

    def __add__(self, other: "ImageSet") -> "ImageSet":
        assert other.pool is self.pool
        return replace(self, rows=torch.cat([self.rows, other.rows]))

    def holds(self, batch: ImageBatch) -> Tensor:
        """Return a mask that says, for each image of `batch`, whether it is in this set."""
        return self.indices_of(batch) >= 0

    def indices_of(self, batch: ImageBatch) -> Tensor:
        """Return the index in this set of each image of `batch`, or -1 where it is absent."""
        return self._indices[batch.rows]

    def relabelled(self, labels: Tensor) -> "ImageSet":
        return replace(self, pool_labels=self.pool_labels.index_put((self.rows,), labels.to(self.rows.device)))

    def sample(self, count: int) -> "ImageSet":
        """Return up to `count` images in random order, drawn from torch's global random state."""
        return self[torch.randperm(len(self))[:count]]

    def inputs(self, shape: tuple[int, int, int]) -> ImageBatch:
        """Return the whole set as one batch of floats, resized to `shape`, which is (channels, height, width)."""
        return ImageBatch(to_input(self.pixels, shape), self.labels, self.rows)

    @cached_property
    def _indices(self) -> Tensor:
        indices = torch.arange(len(self), device=self.rows.device)
        return indices.new_full(self.pool_labels.shape, -1).index_put((self.rows,), indices)

    @property
    def pixels(self) -> Tensor:
        if isinstance(self.pool, Streamed):
            pixels = torch.from_numpy(
                self.pool.take(self.rows.cpu().numpy(), [one.cpu().numpy() for one in self.ahead])
            )
        else:
            pixels = self.pool.index_select(0, self.rows.to(self.pool.device))
        device = self.rows.device
        return pixels if pixels.device == device else pixels.pin_memory().to(device, non_blocking=True)

    @property
    def labels(self) -> Tensor:
        """The class number of each image, on the device."""
        return self.pool_labels[self.rows]

    def batches(self, size: int) -> list["ImageSet"]:
        """Return consecutive subsets of `size` images. The last may be smaller, and is never dropped."""
        parts = self.rows.split(size) if len(self) else ()
        return [replace(self, rows=rows, ahead=parts[at : at + _BATCHES_AHEAD]) for at, rows in enumerate(parts, 1)]


def _resident(pixels: Pixels, device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        # Workers get the pixels as read-only shared memory, and nothing writes to the pool.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        pool = torch.from_numpy(pixels)
    fits = device.type != "cuda" or pool.nbytes <= _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
    return pool.to(device) if fits else pool


def crop_and_flip(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Augment each image as SalUn does: pad by 4 with black, crop back to size, and mirror half the time."""
    count, channels, height, width = pixels.shape
    draws = torch.randint(2 * _PAD + 1, (2, count, 1), generator=generator)
    mirrored = torch.rand(count, 1, generator=generator) < 0.5
    across = torch.arange(width)
    rows = (draws[0] + torch.arange(height)).to(pixels.device, non_blocking=True)
    columns = (draws[1] + torch.where(mirrored, across.flip(0), across)).to(pixels.device, non_blocking=True)
    padded = F.pad(pixels, (_PAD,) * 4)
    tops = torch.arange(count * channels, device=pixels.device).view(count, channels, 1) * padded.shape[2]
    strips = padded.flatten(0, 2).index_select(0, (tops + rows[:, None]).flatten()).view(count, channels, height, -1)
    return strips.gather(3, columns[:, None, None, :].expand(count, channels, height, width))


def to_input(pixels: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Resize uint8 images to a (channels, height, width) shape, and scale them from 0 to 1."""
    if pixels.is_floating_point():  # a user's own transform has prepared them
        return pixels
    images = pixels.float()
    if images.shape[2:] != shape[1:]:
        # Antialiasing and rounding make this PIL's bilinear resize, which an exported model will meet.
        images = F.interpolate(images, size=shape[1:], mode="bilinear", antialias=True).round()
    return images.div_(255).expand(-1, shape[0], -1, -1)
