"""`lethe_ray.fit` and `lethe_ray.ExactModel`: exact models from Python."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lethe_ray.data.matching import ListSpec
from lethe_ray.data.tables import looks_like_an_image
from lethe_ray.deletion.integrity import load_receipt
from lethe_ray.deletion.signing import private_key
from lethe_ray.deletion.sources import path_of
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import InputError, SweepError
from lethe_ray.exact import DEFAULT_BACKBONE, forgetting
from lethe_ray.exact.change import opened
from lethe_ray.exact.folder import home_of
from lethe_ray.exact.selection import Forget
from lethe_ray.report.console import logging_to, make_console
from lethe_ray.storage import Folder
from lethe_ray.storage.receipts import MODEL

if TYPE_CHECKING:
    from torch import nn

StrPath = str | os.PathLike[str]
_FLAGS = re.compile(r"--(backbone|checkpoint|data|forget|input-size|mean|model|out|readmit|sign|std|subject)\b")


class ExactModel:
    """A model that `fit` made. It stands for its folder, so it always shows the latest change there.

    Args:
        folder: The `out` of `fit`, or the `model/` in it.

    Raises:
        InputError: The folder has no exact model.
    """

    def __init__(self, folder: StrPath) -> None:
        if (home := home_of(path_of(os.fspath(folder)))) is None:
            raise InputError(f"{os.fspath(folder)} has no model that `fit` made.")
        self.folder: Path = home

    def __repr__(self) -> str:
        return f"ExactModel({str(self.folder)!r})"

    @property
    def receipt(self) -> dict[str, Any]:
        """The content of `receipt.json`. After `unlearn`, its `verdict` is `forgotten`."""
        return load_receipt(Folder(str(self.folder))).content()

    @property
    def classes(self) -> list[str]:
        """The name of each output."""
        return list(self.receipt["exact"]["classes"])

    def load(self) -> "nn.Module":
        """Return the classifier on the CPU. It maps images from 0 to 1, of its `input_shape`, to logits."""
        from lethe_ray.exact.backbone import Backbone  # imports torch

        with _calling(quiet=True), opened(str(self.folder)) as state:
            return Backbone.stored(self.folder / MODEL, state.model).model.cpu()

    def unlearn(
        self,
        forget: StrPath | Iterable[StrPath],
        data: StrPath | None = None,
        out: StrPath | None = None,
        *,
        subject: str | None = None,
        sign: StrPath | None = None,
        quiet: bool = False,
    ) -> "ExactModel":
        """Subtract images, as `lethe-ray unlearn` does.

        Args:
            forget: The images' names, or the path of a file that lists them.
            data: The folder or the manifest with those images. It is needed only if no features were kept.
            out: A new folder for the result. By default this one is changed, and nothing of the old state is left.
            subject: A ticket or a name, for the receipt and the report.
            sign: The PEM file of an Ed25519 key, with which the receipt is signed.
            quiet: Print nothing. Messages still go to the `lethe_ray` logger.

        Returns:
            The new model.

        Raises:
            InputError: An image was never added, has changed or is already deleted. Nothing has been deleted.
            SweepError: The result cannot be written.
        """
        with _calling(quiet=quiet):
            target = os.fspath(self.folder if out is None else out)
            source = None if data is None else os.fspath(data)
            forgetting.unlearn(str(self.folder), _listed(forget), source, target, _terms(subject, sign))
        return ExactModel(target)

    def add(
        self,
        data: StrPath,
        out: StrPath | None = None,
        *,
        readmit: bool = False,
        subject: str | None = None,
        sign: StrPath | None = None,
        quiet: bool = False,
    ) -> "ExactModel":
        """Learn the training images of `data` that the model lacks, as `lethe-ray add` does.

        With `readmit`, that includes those which an earlier request deleted. The rest is as in `unlearn`.
        """
        from lethe_ray.exact import learning  # imports torch

        with _calling(quiet=quiet):
            target = os.fspath(self.folder if out is None else out)
            learning.add(str(self.folder), os.fspath(data), target, _terms(subject, sign), readmit=readmit)
        return ExactModel(target)


def fit(
    backbone: StrPath | None,
    data: StrPath,
    out: StrPath,
    *,
    input_size: int | Sequence[int] | None = None,
    checkpoint: StrPath | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    keep_features: bool = True,
    subject: str | None = None,
    sign: StrPath | None = None,
    quiet: bool = False,
) -> ExactModel:
    """Fit a classifier that can forget any of its images exactly, as `lethe-ray fit` does.

    Args:
        backbone: A pretrained network that never saw the images, by its name or its folder. `None` is DINOv2-S.
        data: A folder of class folders, or a manifest.
        out: A new folder. Its `model/` loads in timm or transformers, and its `private/` is personal data.
        input_size: The side in pixels, or the height and the width. The default is the backbone's.
        checkpoint: The backbone's weights, if `backbone` only names an architecture.
        mean: The normalisation of pixels from 0 to 1, if it is not the backbone's own.
        std: Likewise.
        keep_features: Whether to store each image's features, so that a request needs only its name.
        subject: A ticket or a name, for the receipt and the report.
        sign: The PEM file of an Ed25519 key, with which the receipt is signed.
        quiet: Print nothing. Messages still go to the `lethe_ray` logger.

    Returns:
        The model.

    Raises:
        InputError: The backbone, the data or the folder cannot be used.
        SweepError: The result cannot be written.
    """
    from lethe_ray.exact import learning  # imports torch

    with _calling(quiet=quiet):
        for name, value in (("backbone", "" if backbone is None else backbone), ("data", data)):
            if not isinstance(value, str | os.PathLike):
                raise InputError(f"{name}: is a {type(value).__name__}. Save it, and give its path.")
        options = {
            "checkpoint": checkpoint and os.fspath(checkpoint),
            "input_size": input_size,
            "mean": mean,
            "std": std,
        }
        name, terms = DEFAULT_BACKBONE if backbone is None else os.fspath(backbone), _terms(subject, sign)
        learning.fit(name, options, os.fspath(data), os.fspath(out), terms, keep_features=keep_features)
    return ExactModel(out)


def _listed(forget: StrPath | Iterable[StrPath]) -> Forget:
    if not isinstance(forget, str | os.PathLike):
        return [os.fspath(name) for name in forget]
    if looks_like_an_image(path := os.fspath(forget)):
        raise InputError(f"forget: a single path is read as a list of names. For one image, give [{path!r}].")
    return ListSpec(file=str(path_of(path)))


def _terms(subject: str | None, sign: StrPath | None) -> Terms:
    return Terms(subject=subject, key=None if sign is None else private_key(os.fspath(sign)))


@contextmanager
def _calling(*, quiet: bool) -> Iterator[None]:
    """Print the log unless `quiet`, and name arguments in place of flags in an error."""
    try:
        with nullcontext() if quiet else logging_to(make_console()):
            yield
    except (InputError, SweepError) as error:
        if len(error.args) == 1:
            error.args = (_FLAGS.sub(lambda flag: flag[1].replace("-", "_"), str(error)),)
        raise
