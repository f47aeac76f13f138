"""The accuracy of `lethe-ray fit` beside that of fine-tuning the whole of the same backbone.

    python benchmarks/exact_price.py DATA.npz dinov2|dinov2_224|resnet18 fit|tune

Both learn from the same nine tenths of the training images, and plain timm measures both on test. Fine-tuning starts
from a logistic head on the frozen features, mirrors its images, and chooses its learning rate on the last tenth.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import owner
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn


class Backbone(NamedTuple):
    name: str
    size: int
    rates: tuple[float, ...]
    epochs: int


BACKBONES = {
    "dinov2": Backbone("vit_small_patch14_dinov2.lvd142m", 84, (1e-5, 4e-5), 3),
    "dinov2_224": Backbone("vit_small_patch14_dinov2.lvd142m", 224, (1e-5, 4e-5), 3),
    "resnet18": Backbone("resnet18.a1_in1k", 64, (3e-4, 1e-3), 6),
}
Split = tuple[list[Image.Image], Tensor]


def splits_of(npz: Path) -> dict[str, Split]:
    arrays = np.load(npz)
    order = np.random.RandomState(0).permutation(len(arrays["y_train"]))
    parts = {"train": ("train", order[len(order) // 10 :]), "val": ("train", order[: len(order) // 10])}
    return {
        split: (
            [Image.fromarray(image).convert("RGB") for image in arrays[f"x_{part}"][rows]],
            torch.tensor(arrays[f"y_{part}"][rows]).long(),
        )
        for split, (part, rows) in (parts | {"test": ("test", slice(None))}).items()
    }


def resized(images: list[Image.Image], size: int) -> Tensor:
    pixels = np.stack([image.resize((size, size), Image.Resampling.BICUBIC) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()


def scores(logits: Tensor, labels: Tensor) -> str:
    """Describe the accuracy, the cross-entropy, and the expected calibration error over ten bins."""
    confidence, predicted = logits.softmax(1).max(1)
    right, bins = (predicted == labels).float(), (10 * confidence).long().clamp(max=9)
    error = torch.bincount(bins, confidence - right).abs().sum() / len(labels)
    loss = nn.functional.cross_entropy(logits, labels)
    return f"accuracy {100 * right.mean():.1f}, cross-entropy {loss:.2f}, calibration error {100 * error:.1f}"


def fit(backbone: Backbone, splits: dict[str, Split]) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        pairs = enumerate(zip(*splits["train"], strict=True))
        owner.write_manifest(
            data, [owner.saved(data, image, int(label), "train", row) for row, (image, label) in pairs]
        )
        flags = ["--backbone", backbone.name, "--input-size", str(backbone.size), "--out", f"{folder}/out"]
        command = [str(Path(sys.executable).with_name("lethe-ray")), "fit", "--data", f"{data}/manifest.csv", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        model = timm.create_model(f"local-dir:{folder}/out/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        logits = torch.cat([model(part) for part in torch.stack(list(map(transform, splits["test"][0]))).split(256)])
    return logits[:, np.argsort(list(map(int, model.pretrained_cfg["label_names"])))]


def fine_tune(backbone: Backbone, splits: dict[str, Split]) -> Tensor:
    torch.manual_seed(0)
    pixels, labels = {name: resized(one[0], backbone.size) for name, one in splits.items()}, splits["train"][1]
    sized = {"img_size": backbone.size} if backbone.name.startswith("vit") else {}
    start = timm.create_model(backbone.name, pretrained=True, num_classes=0, **sized)
    probe = LogisticRegression(C=0.01, max_iter=300).fit(owner.logits(start, pixels["train"]), labels)
    start.reset_classifier(len(probe.coef_))
    start.get_classifier().load_state_dict(
        {"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)}
    )
    tried = []
    for rate in backbone.rates:
        model, began = copy.deepcopy(start), time.process_time()
        with model.register_forward_pre_hook(lambda _, inputs: mirrored_at_random(inputs[0])):
            owner.fit(model, pixels["train"], labels, rate, backbone.epochs, batch=32)
        right = (owner.logits(model, pixels["val"]).argmax(1) == splits["val"][1]).float().mean().item()
        print(
            f"Learning rate {rate:g}: {100 * right:.1f} on validation, {time.process_time() - began:.0f} s", flush=True
        )
        tried.append((right, model))
    return owner.logits(max(tried, key=lambda one: one[0])[1], pixels["test"])


def mirrored_at_random(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("backbone", choices=BACKBONES)
    parser.add_argument("way", choices=("fit", "tune"))
    given = parser.parse_args()
    loaded = splits_of(given.data)
    outputs = (fit if given.way == "fit" else fine_tune)(BACKBONES[given.backbone], loaded)
    print(f"{given.data.stem}, {given.backbone}, {given.way}: {scores(outputs, loaded['test'][1])}")
