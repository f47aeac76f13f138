"""Plays a model's owner, in plain PyTorch: writes image files with a manifest, and trains a classifier on them.

    python benchmarks/owner.py MODEL MANIFEST WEIGHTS [--without LIST] [--seed N] [--epochs N]

The deletion benchmarks time this command as "plain retraining". It decodes each file once and keeps it in memory.
"""

import argparse
import csv
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageFilter
from torch import Tensor, nn

CLASSES, BATCH, EPOCHS = 10, 64, 20
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODELS = {"cnn": (28, 2e-3), "resnet18": (32, 1e-3), "deit": (64, 3e-4)}
"""The input size and the peak learning rate of each."""
Row = dict[str, str]


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(block(3, 16), block(16, 32), block(32, 64), nn.Flatten(), nn.Linear(1024, CLASSES))


def build(name: str, *, pretrained: bool = False) -> nn.Module:
    if name == "cnn":
        return cnn()
    if name == "deit":
        return timm.create_model("deit_tiny_patch16_224", pretrained, num_classes=CLASSES, img_size=MODELS[name][0])
    return timm.create_model("resnet18.a1_in1k", pretrained, num_classes=CLASSES)


def model_flags(name: str, weights: Path) -> list[str]:
    """Return the flags of `lethe-ray unlearn` for these weights. The preprocessing is left for it to find."""
    names = {"cnn": f"{Path(__file__).with_suffix('')}:cnn", "deit": "deit_tiny_patch16_224"}
    return ["--model", names.get(name, "resnet18"), "--checkpoint", str(weights), "--input-size", str(MODELS[name][0])]


def write_images(folder: Path, pixels: np.ndarray, labels: np.ndarray, sizes: dict[str, int], seed: int) -> None:
    """Write random images to each split, and `manifest.csv`."""
    order, rows = iter(np.random.RandomState(seed).permutation(len(labels))), []
    for split, count in sizes.items():
        rows += [saved(folder, Image.fromarray(pixels[row]), labels[row], split, row) for row in islice(order, count)]
    write_manifest(folder, rows)


def write_subjects(
    folder: Path, pixels: np.ndarray, labels: np.ndarray, sizes: dict[str, tuple[int, int]], seed: int
) -> None:
    """Write (subjects, images of each) to each split. A simulated subject has favourite classes and its own camera."""
    draw, rows = np.random.RandomState(seed), []
    by_class = [iter(draw.permutation(np.flatnonzero(labels == label))) for label in range(CLASSES)]
    for split, (subjects, count) in sizes.items():
        for number in range(subjects):
            gain, offset = draw.uniform(0.7, 1.15, 3), draw.uniform(-20, 20, 3)
            blur, angle = ImageFilter.GaussianBlur(draw.uniform(0, 0.7)), draw.uniform(-8, 8)
            for label in draw.choice(CLASSES, count, p=draw.dirichlet([1.0] * CLASSES)):
                image = Image.fromarray(pixels[row := next(by_class[label])]).convert("RGB")
                image = np.asarray(image.rotate(angle, Image.Resampling.BILINEAR).filter(blur)) * gain + offset
                image = Image.fromarray(image.clip(0, 255).astype(np.uint8))
                rows.append(saved(folder, image, label, split, row) | {"subject": f"{split}{number}"})
    write_manifest(folder, rows)


def read_manifest(manifest: Path) -> list[Row]:
    with manifest.open(newline="") as file:
        return list(csv.DictReader(file))


def load(name: str, folder: Path, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
    size = (MODELS[name][0],) * 2
    images = [Image.open(folder / row["path"]).convert("RGB").resize(size, Image.Resampling.BILINEAR) for row in rows]
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()
    return pixels, torch.tensor([int(row["label"]) for row in rows])


def normalised(pixels: Tensor) -> Tensor:
    return (pixels / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def fit(model: nn.Module, pixels: Tensor, labels: Tensor, lr: float, epochs: int, batch: int = BATCH) -> nn.Module:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr, fused=True)
    batches = max(1, round(len(labels) / batch))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=epochs * batches)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).tensor_split(batches):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(normalised(pixels[rows])), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    return model


@torch.no_grad()
def logits(model: nn.Module, pixels: Tensor) -> Tensor:
    return torch.cat([model.eval()(normalised(part)) for part in pixels.split(256)])


def train(name: str, manifest: Path, weights: Path, without: set[str], seed: int, epochs: int = EPOCHS) -> None:
    torch.manual_seed(seed)
    rows = [row for row in read_manifest(manifest) if row["split"] == "train" and row["path"] not in without]
    model = fit(build(name, pretrained=True), *load(name, manifest.parent, rows), MODELS[name][1], epochs)
    torch.save(model.state_dict(), weights)


def restored(name: str, weights: Path) -> nn.Module:
    (model := build(name)).load_state_dict(torch.load(weights, weights_only=True))
    return model


def saved(folder: Path, image: Image.Image, label: int, split: str, row: int) -> Row:
    (folder / split).mkdir(parents=True, exist_ok=True)
    image.convert("RGB").save(folder / split / f"{row}.png")
    return {"path": f"{split}/{row}.png", "label": str(label), "split": split}


def write_manifest(folder: Path, rows: list[Row]) -> None:
    with (folder / "manifest.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--without", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    given = parser.parse_args()
    listed = set(given.without.read_text().split()) if given.without else set()
    train(given.model, given.manifest, given.weights, listed, given.seed, given.epochs)
