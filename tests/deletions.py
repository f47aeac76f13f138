"""A user's side of a deletion request: a folder of digits, and a model that has learned them by heart."""

import functools
import hashlib
import json

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import TINY_VIT

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images
from lethe_ray.training.recipe import Recipe

NAMES = ["zero", "one", "two", "<b>three", "four"]
"""In the model's order, which is not the sorted one."""
ARGS = TINY_VIT | {"embed_dim": 32}
_digits = load_digits(n_class=len(NAMES))
_noise = np.random.RandomState(0).normal(0, 90, _digits.images.shape)  # makes unseen images hard
PIXELS, LABELS = (_digits.images * 15 + _noise).clip(0, 255).astype(np.uint8), _digits.target
PARTS = {"train": range(250), "val": range(250, 500), "test": range(500, 750)}


def path_of(row):
    return f"{next(name for name, rows in PARTS.items() if row in rows)}/{NAMES[LABELS[row]]}/{row}.png"


@functools.cache
def trained_files():
    factory = ModelSpec(name="vit_tiny_patch16_224", args=ARGS).factory(len(NAMES), download=False)
    torch.manual_seed(0)
    model, images = factory.build(), ImageSet.on(torch.device("cpu"), Images(PIXELS[:250, None], LABELS[:250], []))
    fit_images(
        model, images, Recipe(optimizer="adamw", lr=0.01, schedule="one_cycle", epochs=50, batch_size=32), Context(0)
    )
    return factory.export(model.serialise(), NAMES)


def make_request(root, forget=range(60)):
    """Writes images/, model/ and delete.txt, and returns a sweep for them."""
    for row in range(750):
        (root / "images" / path_of(row)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(root / "images" / path_of(row))
    (root / "model").mkdir()
    for name, content in trained_files().items():
        (root / "model" / name).write_bytes(content)
    (root / "delete.txt").write_text("\n".join(map(path_of, forget)))
    scenario = {"type": "deletion", "model": {"name": f"local-dir:{root}/model"}}
    scenario |= {"data": {"folder": str(root / "images")}, "forget": {"file": str(root / "delete.txt")}}
    methods = {"ft": {"optimizer": "adamw", "schedule": "cosine", "lr": 0.02, "epochs": 10, "batch_size": 32}}
    return {
        "name": "tiny",
        "storage": str(root / "runs"),
        "scenario": scenario,
        "methods": methods,
        "seeds": {"final": [1]},
    }


def checksums(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def arguments(root, *more, model="model", out="out"):
    paths = {"model": model, "data": "images", "forget": "delete.txt", "out": out}
    return ["unlearn", *(f"--{option}={root / name}" for option, name in paths.items()), *more]


def of_class(label):
    return [row for row in PARTS["train"] if LABELS[row] == label]


def receipt_in(out):
    return json.loads((out / "receipt.json").read_text())


def accuracy_of(model_folder, rows):
    """In plain timm."""
    model = timm.create_model(f"local-dir:{model_folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    guesses = model(torch.stack([transform(Image.fromarray(PIXELS[row])) for row in rows])).argmax(1)
    return 100 * (guesses.numpy() == LABELS[list(rows)]).mean()
