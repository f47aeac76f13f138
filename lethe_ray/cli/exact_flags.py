"""The flags of `lethe-ray fit` and `lethe-ray add`."""

from argparse import ArgumentParser
from typing import Any

from lethe_ray.exact import DEFAULT_BACKBONE


def add_fit_flags(command: ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add = command.add_argument
    names = "a timm name, OWNER/NAME, a timm or transformers folder, torchvision:NAME, or [DIR/]MODULE:FUNCTION"
    add("--backbone", default=DEFAULT_BACKBONE, metavar="NAME", help=f"{names} (default: {DEFAULT_BACKBONE})")
    _add_shared_flags(command, "a new folder for model/, private/ and the receipt")
    add("--input-size", metavar="N", help="the side in pixels, or HEIGHTxWIDTH (default: the backbone's)")
    add("--no-features", action="store_true", help="store no features, so that a request needs its images' files")
    add("--checkpoint", metavar="FILE", help="the weights, if --backbone only names the architecture")
    add("--mean", metavar="X", help="one number or one for each channel (default: the backbone's)", **many)
    add("--std", metavar="X", help="likewise", **many)


def add_add_flags(command: ArgumentParser) -> None:
    command.add_argument("--model", required=True, metavar="OUT/model", help="a model that `fit` made")
    _add_shared_flags(command, "a new folder, or the model's own OUT to replace it")
    command.add_argument("--readmit", action="store_true", help="also learn images that an earlier request deleted")


def _add_shared_flags(command: ArgumentParser, out: str) -> None:
    add = command.add_argument
    data = "CLASS/... or train/CLASS/..., or a table with path, label and split; here or on S3"
    add("--data", required=True, metavar="DIR_OR_MANIFEST", help=data)
    add("--out", required=True, metavar="DIR", help=out)
    add("--subject", metavar="TEXT", help="a ticket or a name, for the receipt and the report")
    add("--sign", metavar="KEY.pem", help="sign the receipt with this Ed25519 key")
