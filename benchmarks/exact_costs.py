"""What an exact model costs, and whether a long history leaves a trace in it.

    python benchmarks/exact_costs.py DATA.npz history    # 1,000 additions and deletions against a fresh fit
    python benchmarks/exact_costs.py DATA.npz scale      # `fit` and a request, on 3,000 images and on 30,000
    python benchmarks/exact_costs.py DATA.npz fit        # `fit` of DINOv2 at 224 pixels against its forward pass

DATA.npz needs 30,000 training images. Times and memory are those of whole commands. Linux never reports less memory
for a command than this script itself takes, which is too much for a request's to show.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import owner
import timm
import torch
from PIL import Image

import lethe_ray
from lethe_ray.exact import DEFAULT_BACKBONE

RESNET = "resnet18.a1_in1k"


def write_files(folder: Path, npz: Path, count: int) -> list[owner.Row]:
    arrays = np.load(npz)
    pixels, labels = arrays["x_train"], arrays["y_train"]
    chosen = np.random.RandomState(0).permutation(len(labels))[:count]
    return [owner.saved(folder, Image.fromarray(pixels[row]), labels[row], "train", row) for row in chosen]


def manifest_of(folder: Path, rows: list[owner.Row]) -> Path:
    owner.write_manifest(folder, rows)
    return folder / "manifest.csv"


def command(*words: object) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a command that knows no file from an earlier one."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": os.environ.get("HF_HOME", "~/.cache/huggingface")}
        line, began = [str(Path(sys.executable).with_name("lethe-ray")), *map(str, words)], time.perf_counter()
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, env=variables) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{line} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


@torch.no_grad()
def forward_seconds(name: str, size: int, count: int) -> float:
    """Time plain timm on tensors that are ready, at the best of three batch sizes."""
    model = timm.create_model(name, num_classes=0, **({"img_size": size} if name.startswith("vit") else {})).eval()

    def timed(batch: int, images: int) -> float:
        model(inputs := torch.rand(batch, 3, size, size))
        began = time.perf_counter()
        for _ in range(steps := max(1, images // batch)):
            model(inputs)
        return (time.perf_counter() - began) / (steps * batch)

    best = min((8, 32, 128), key=lambda batch: timed(batch, 128))
    return count * timed(best, min(count, 3000) // 4)


def history(folder: Path, npz: Path) -> None:
    rows, draw = write_files(folder / "data", npz, 2000), np.random.RandomState(0)
    present, options = set(range(1000)), {"input_size": 32, "quiet": True}
    model = lethe_ray.fit(RESNET, manifest_of(folder / "data", rows[:1000]), folder / "out", **options)
    for _ in range(200):
        adds = draw.rand() < 0.5
        chosen = draw.choice(sorted({*range(len(rows))} - present if adds else present), 5, replace=False).tolist()
        if adds:
            model.add(manifest_of(folder / "data", [rows[at] for at in chosen]), readmit=True, quiet=True)
        else:
            model.unlearn([rows[at]["path"] for at in chosen], quiet=True)
        present ^= set(chosen)
    fresh = lethe_ray.fit(
        RESNET, manifest_of(folder / "data", [rows[at] for at in present]), folder / "fresh", **options
    )
    with torch.no_grad():
        images = owner.load("resnet18", folder / "data", rows)[0] / 255
        found, wanted = (one.load()(images) for one in (model, fresh))
    same = model.receipt["weights_after"] == fresh.receipt["weights_after"]
    print(f"Largest relative difference of the logits: {(found - wanted).abs().max() / wanted.abs().max():.1e}.")
    print(f"The weights files are {'identical' if same else 'different'}.")


def time_fit(folder: Path, rows: list[owner.Row], name: str, size: int, *flags: str) -> Path:
    out, data = Path(tempfile.mkdtemp(dir=folder)), manifest_of(folder / "data", rows)
    seconds, memory = command("fit", "--backbone", name, "--input-size", size, "--data", data, "--out", out, *flags)
    alone = forward_seconds(name, size, len(rows))
    print(
        f"fit of {len(rows):,}",
        *flags,
        f": {seconds:.1f} s, {memory:.0f} MB. Forward alone: {alone:.1f} s.",
        flush=True,
    )
    return out


def scale(folder: Path, npz: Path) -> None:
    rows = write_files(folder / "data", npz, 30_000)
    (folder / "delete.txt").write_text("\n".join(row["path"] for row in rows[:100]))
    for count, flags in ((3000, []), (30_000, []), (3000, ["--no-features"]), (30_000, ["--no-features"])):
        model, out = time_fit(folder, rows[:count], RESNET, 64, *flags), tempfile.mkdtemp(dir=folder)
        paths = "--data", folder / "data/manifest.csv", "--forget", folder / "delete.txt", "--out", out
        seconds, _ = command("unlearn", "--model", model / "model", *paths)
        print(f"  request of 100: {seconds:.1f} s.")


def fit(folder: Path, npz: Path) -> None:
    time_fit(folder, write_files(folder / "data", npz, 1500), DEFAULT_BACKBONE, 224)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (history, scale, fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[given.part](Path(scratch), given.data)
