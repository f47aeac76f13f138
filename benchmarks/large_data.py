"""Times the handling of large image sets. It writes them to DIR, and keeps them for the next call.

python benchmarks/large_data.py DIR [dry] [million] [stream]
"""

import io
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import timm
import torch
from PIL import Image
from torchvision import datasets, transforms

from lethe_ray.data.cache import LIMIT_VARIABLE
from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import DataSpec
from lethe_ray.models.spec import IMAGENET, ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images
from lethe_ray.training.recipe import Recipe

NETWORK = """from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Conv2d(3, 3, 4, 4), nn.Flatten(), nn.Linear(192, num_classes))
"""
STREAMED_MODELS = {
    "a tiny ViT": ("vit_tiny_patch16_224", {"patch_size": 32, "embed_dim": 32, "depth": 1, "num_heads": 2}, 2048),
    "ResNet-18": ("resnet18", {}, 192),
}
"""Decoding is most of the first one's time, and little of the second's. The number is that of the images."""


def make_request(root: Path, count: int, classes: int, *, links: bool) -> None:
    """Write 32 px images of one pattern for each class, a model that matches the patterns, and a list."""
    if (root / "delete.txt").exists():
        return
    random = np.random.default_rng(0)
    patterns, each = random.choice([-1, 1], (classes, 3, 8, 8)), count // classes
    for label, pattern in enumerate(patterns):
        pixels = 128 + 60 * pattern.transpose(1, 2, 0).repeat(4, 0).repeat(4, 1)
        for part, numbers in {"train": range(each), "val": range(each, each + max(4, each // 100))}.items():
            (folder := root / "images" / part / f"{label:04}").mkdir(parents=True, exist_ok=True)
            for number in numbers:
                if links and 4 <= number < each:
                    (folder / f"{number}.png").hardlink_to(folder / f"{2 + number % 2}.png")
                else:
                    noisy = random.normal(pixels, 20).clip(0, 255).astype(np.uint8)
                    Image.fromarray(noisy).save(folder / f"{number}.png", compress_level=1)
    weights = {"0.weight": torch.eye(3)[..., None, None].repeat(1, 1, 4, 4) / 16, "0.bias": torch.full((3,), -0.5)}
    weights |= {"2.weight": torch.tensor(patterns).flatten(1).float(), "2.bias": torch.zeros(classes)}
    torch.save(weights, root / "weights.pt")
    (root / "network.py").write_text(NETWORK)
    listed = (f"train/{label:04}/{number}.png" for label in range(classes) for number in range(2 if links else 10))
    (root / "delete.txt").write_text("\n".join(listed))


def dry_run(root: Path) -> tuple[float, float, float]:
    """Return the seconds to the first line and to the end, and the peak memory in GB, with no hashes remembered."""
    line = "unlearn --model network:build --checkpoint weights.pt --data images --forget delete.txt --out out --dry-run"
    cache, began = root / f"cache-{time.time_ns()}", time.perf_counter()
    command = [Path(sys.executable).with_name("lethe-ray"), *line.split()]
    with psutil.Popen(
        command, cwd=root, stdout=subprocess.PIPE, env=os.environ | {"XDG_CACHE_HOME": str(cache)}
    ) as run:
        run.stdout.readline()
        first = time.perf_counter() - began
        assert b"To do:" in run.stdout.read()
        return first, time.perf_counter() - began, os.wait4(run.pid, 0)[2].ru_maxrss / 2**20


def dry(root: Path) -> None:
    for count in (5_000, 50_000):
        make_request(root / str(count), count, 10, links=False)
        first, whole, _ = map(median, zip(*(dry_run(root / str(count)) for _ in range(3)), strict=True))
        print(f"A dry run on {count:,} images: {whole:.1f} s, and {first:.1f} s to its first line")


def million(root: Path) -> None:
    make_request(root / "million", 10**6, 1000, links=True)
    print("A dry run on 1,000,000 files: {1:.0f} s, {2:.2f} GB".format(*dry_run(root / "million")))


def make_photos(root: Path, count: int) -> Path:
    """Write smooth, grainy JPEGs of 500 x 375 pixels, which is ImageNet's usual size."""
    random, contents = np.random.default_rng(0), []
    for _ in range(32):
        smooth = Image.fromarray(random.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize((500, 375))
        grainy = random.normal(np.asarray(smooth), 8).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(content := io.BytesIO(), "JPEG", quality=90)
        contents.append(content.getvalue())
    for number in range(count + 4):
        path = root / f"photos-{count}" / ("train" if number < count else "val") / f"{number % 4}/{number}.jpg"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[number % 32])
    return root / f"photos-{count}"


def our_epoch(folder: Path, name: str, args: dict[str, int]) -> tuple[float, float]:
    """Return the images per second, and the peak memory in GB."""
    os.environ[LIMIT_VARIABLE] = "1"
    torch.set_num_threads(1)
    data = DataSpec(folder=str(folder)).open(download=False).for_model((224, 224)).decoded.train
    model, images = (
        ModelSpec(name=name, args=args).factory(4, download=False).build(),
        ImageSet.on(torch.device("cpu"), data),
    )
    began = time.perf_counter()
    fit_images(model, images, Recipe(epochs=1, batch_size=32), Context(0))
    seconds, status = time.perf_counter() - began, Path("/proc/self/status").read_text()
    return len(images) / seconds, int(status.split("VmHWM:")[1].split()[0]) / 2**20


def stock_epoch(folder: Path, name: str, args: dict[str, int]) -> float:
    torch.set_num_threads(1)
    steps = [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(*IMAGENET)]
    images, model = (
        datasets.ImageFolder(folder / "train", transforms.Compose(steps)),
        timm.create_model(name, num_classes=4, **args),
    )
    workers = {"num_workers": len(os.sched_getaffinity(0)), "multiprocessing_context": "fork"}
    optimizer, began = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=5e-4), time.perf_counter()
    for inputs, labels in torch.utils.data.DataLoader(images, 32, shuffle=True, **workers):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    return len(images) / (time.perf_counter() - began)


def stream(root: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for title, (name, args, count) in STREAMED_MODELS.items():
            given = make_photos(root, count), name, args
            pairs = [[fresh.submit(one, *given).result() for one in (our_epoch, stock_epoch)] for _ in range(3)]
            ours, stock = median(pair[0][0] for pair in pairs), median(pair[1] for pair in pairs)
            print(f"Streaming to {title}: {ours:.1f} images per second, against a DataLoader's {stock:.1f}")
        for count in (1_000, 10_000):
            _, peak = fresh.submit(our_epoch, make_photos(root, count), *STREAMED_MODELS["a tiny ViT"][:2]).result()
            print(f"Streaming {count:,} photos: {peak:.2f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dry, million, stream)}
    for chosen in sys.argv[2:] or parts:
        parts[chosen](Path(sys.argv[1]).resolve())
