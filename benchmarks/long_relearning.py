"""Fine-tunes a request's model on retained images for far longer than the verdict does, and Retrain beside it.

python benchmarks/long_relearning.py DIR MODEL    # on the first five random requests of retrains.py
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import owner
import torch
from truth import Request, accuracy
from verdicts import arguments

from lethe_ray.cli import main

EPOCHS, LR = 10, 1e-3


def regained(request: Request) -> list[float]:
    """Return the accuracy on the listed images of the new model and of Retrain, before and after the fine-tuning."""
    rows, paths = (
        owner.read_manifest(request.folder / "manifest.csv"),
        (request.folder / f"{request.name}.txt").read_text().split(),
    )
    listed, retain = (
        owner.load(
            request.model,
            request.folder,
            [row for row in rows if row["split"] == "train" and (row["path"] in paths) == side],
        )
        for side in (True, False)
    )
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        main([*arguments(request, out), "--max-accuracy-drop=100"])
        weights = Path(out, "model/original.pt"), request.folder / f"{request.name}.pt"
        models = [owner.restored(request.model, path) for path in weights]
    torch.manual_seed(0)
    before = [accuracy(model, *listed) for model in models]
    return before + [accuracy(owner.fit(model, *retain, LR, EPOCHS), *listed) for model in models]


if __name__ == "__main__":
    found = [regained(Request(sys.argv[2], Path(sys.argv[1]).resolve() / "plain", f"random{one}")) for one in range(5)]
    print("Before: {:.1f}, and Retrain {:.1f}. After: {:.1f} and {:.1f}.".format(*map(fmean, zip(*found, strict=True))))
