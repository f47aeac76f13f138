"""The flags of `lethe-ray unlearn`."""

from argparse import ArgumentParser
from typing import Any


def add_unlearn_flags(command: ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add = command.add_argument
    models = "a timm or transformers folder, OWNER/NAME, a timm name, torchvision:NAME, or [DIR/]MODULE:FUNCTION"
    add("--model", required=True, help=models)
    add("--checkpoint", metavar="FILE", help="the weights, if --model only names the architecture")
    data = "train/CLASS/... with val/ or test/, or a table with path, label and split; here or on S3"
    add("--data", metavar="DIR_OR_MANIFEST", help=f"{data}. A model from `fit` can do without")
    add("--forget", action="append", default=[], metavar="FILE", help="the images to forget: lines, CSV, JSON or .xlsx")
    add("--forget-where", metavar="COLUMN=VALUE", help="only these rows of the list, or else of the manifest", **many)
    add("--column", metavar="NAME", help="the column of the list that names the images")
    add("--out", required=True, metavar="DIR", help="for the model, the report and the receipt")
    add("--strict", action="store_true", help="export only a model whose verdict is forgotten, or else exit with 3")
    add("--budget", type=float, metavar="PASSES", help="the most training, in passes over the images (default: 10)")
    drop = "of accuracy on held-out images (default: 2)"
    add("--max-accuracy-drop", type=float, default=2.0, metavar="POINTS", help=drop)
    add("--subject", metavar="TEXT", help="a ticket or a name, for the receipt and the report")
    add("--subject-column", metavar="NAME", help="the manifest's column that says whose each image is")
    add("--sign", metavar="KEY.pem", help="sign the receipt with this Ed25519 key")
    add("--retained-sample", action="store_true", help="train/ has only some of the retained images")
    add("--keep-classes", action="store_true", help="forget no class whole, even if none of its images is retained")
    add("--dry-run", action="store_true", help="check everything and estimate the time; write nothing")

    add = command.add_argument_group(
        "searching", "These tune several methods with Ray, which costs far more."
    ).add_argument
    add("--trials", type=int, metavar="N", help="search, with this many trials for each method")
    add("--set", metavar="KEY=VALUE", help="change the sweep, as in methods.qmul=null; methods imply a search", **many)
    add("--address", metavar="RAY_ADDRESS", help="join this Ray cluster instead of starting one here")
    add("--keep-weights", action="store_true", help="keep each method's best weights in search/")

    add = command.add_argument_group("how you run the model", "Without these, the usual values are tried.").add_argument
    add("--weights", metavar="SET", help="plain, averaged, or the name of a set in the checkpoint")
    add("--input-size", metavar="N", help="the side in pixels, or HEIGHTxWIDTH")
    add("--resize", metavar="HOW", help="squash, center, or the shorter side before the centre is cropped, as in 256")
    add("--crop", metavar="SHARE", help="the share of each side that is kept, as in timm's crop_pct")
    add("--interpolation", metavar="NAME", help="such as bilinear or bicubic")
    add("--mean", metavar="X", help="one number or one for each channel, for pixels from 0 to 1", **many)
    add("--std", metavar="X", help="likewise", **many)
    add("--exif", metavar="yes|no", help="whether images are rotated as their EXIF tags say")
    add("--bgr", metavar="yes|no", help="whether the channels are in OpenCV's order")
    add("--white", metavar="VALUE", help="the value of white in images of more than 8 bits")
    add("--classes", metavar="NAME", help="the classes in the order of the outputs, or a file with one a line", **many)
