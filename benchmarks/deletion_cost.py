"""Times `lethe-ray unlearn` against plain retraining, each as a whole command, on one request of retrains.py.

    python benchmarks/deletion_cost.py DIR MODEL NAME                  # trains DIR/plain/NAME.pt anew, and times that
    python benchmarks/deletion_cost.py DIR MODEL NAME --larger DATA.npz

With --larger, the same list is also removed from a model of ten times the images. It learns for two epochs only.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import owner
import retrains
from PIL import Image
from truth import Request
from verdicts import arguments


def timed(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as cache:  # so that no file is known from an earlier run
        began = time.perf_counter()
        subprocess.run(command, check=False, env=os.environ | {"XDG_CACHE_HOME": cache})
        return time.perf_counter() - began


def unlearn(request: Request, out: str) -> float:
    return timed([str(Path(sys.executable).with_name("lethe-ray")), *arguments(request, out)])


def larger(request: Request, npz: Path) -> Request:
    """Return the request with other images of the data set added to its training images."""
    folder = request.folder.with_name("larger")
    if not (folder / "manifest.csv").exists():
        shutil.copytree(
            request.folder, folder, ignore=shutil.ignore_patterns("*.pt", "*.txt", "*.csv"), dirs_exist_ok=True
        )
        (pixels, labels), rows = retrains.images_of(npz), owner.read_manifest(request.folder / "manifest.csv")
        unused = sorted({*range(len(labels))} - {int(Path(row["path"]).stem) for row in rows})
        added = unused[: 9 * retrains.SIZES["train"]]
        rows += [owner.saved(folder, Image.fromarray(pixels[row]), labels[row], "train", row) for row in added]
        owner.write_manifest(folder, rows)
    shutil.copy(request.folder / f"{request.name}.txt", folder)
    if not (folder / "original.pt").exists():
        owner.train(request.model, folder / "manifest.csv", folder / "original.pt", set(), 0, epochs=2)
    return Request(request.model, folder, request.name)


def main(given: argparse.Namespace) -> None:
    request = Request(given.model, (given.folder / "plain").resolve(), given.name)
    big = larger(request, given.larger) if given.larger else None
    paths = [str(request.folder / name) for name in ("manifest.csv", f"{given.name}.pt")]
    retraining = timed(
        [
            sys.executable,
            owner.__file__,
            given.model,
            *paths,
            "--seed=99",
            f"--without={request.folder / given.name}.txt",
        ]
    )
    with tempfile.TemporaryDirectory() as out:
        seconds = unlearn(request, out)
        print(f"Retraining: {retraining:.0f} s. Unlearning: {seconds:.0f} s, or {seconds / retraining:.2f} of that.")
        if (weights := Path(out, "model/original.pt")).exists():
            verdict = json.loads(Path(out, "receipt.json").read_text())["verdict"]
            print(verdict, request.gaps(request.measure(owner.restored(given.model, weights))), flush=True)
    if big:
        with tempfile.TemporaryDirectory() as out:
            longer, began = unlearn(big, out), time.perf_counter()
        owner.load(given.model, big.folder, owner.read_manifest(big.folder / "manifest.csv"))
        reading = time.perf_counter() - began
        print(f"Ten times the images: {longer:.0f} s, of which one reading is {reading:.0f} s.")
        print(f"Without that reading, {(longer - reading) / seconds:.2f} times as long.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=owner.MODELS)
    parser.add_argument("name")
    parser.add_argument("--larger", type=Path)
    main(parser.parse_args())
