"""Carries out the ten random requests of retrains.py in a row, and compares the last model with one Retrain.

python benchmarks/deletion_sequence.py DIR MODEL OUT
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import owner
from truth import Request, accuracy

from lethe_ray.cli import main


def in_a_row(folder: Path, model: str, out: Path) -> None:
    weights, rows = folder / "original.pt", owner.read_manifest(folder / "manifest.csv")
    lists = [folder / f"random{number}.txt" for number in range(10)]
    sets = [owner.load(model, folder, [row for row in rows if row["path"] in one.read_text().split()]) for one in lists]
    receipts = []
    for listed in lists:
        paths = {"data": folder / "manifest.csv", "forget": listed, "out": (target := out / listed.stem)}
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = main(
                ["unlearn", *owner.model_flags(model, weights), *(f"--{name}={one}" for name, one in paths.items())]
            )
        if status:
            sys.exit(printed.getvalue())
        weights = target / "model" / weights.name
        receipts.append(json.loads((target / "receipt.json").read_text()))
    last, retrain = owner.restored(model, weights), owner.restored(model, folder / "all.pt")
    print("request, verdict, passes, requests repaired, accuracy at the time, at the end, Retrain's")
    for number, (receipt, images) in enumerate(zip(receipts, sets, strict=True), 1):
        repaired = [one["number"] for one in receipt["earlier"] if one["repaired"]]
        figures = receipt["after"]["forget_acc"], accuracy(last, *images), accuracy(retrain, *images)
        print(number, receipt["verdict"], receipt["passes"], repaired, *(f"{one:.0f}" for one in figures))
    print("All together:", (together := Request(model, folder, "all")).gaps(together.measure(last)))
    main(["verify", str(target)])


if __name__ == "__main__":
    in_a_row(Path(sys.argv[1]).resolve() / "plain", sys.argv[2], Path(sys.argv[3]).resolve())
