"""A user's side of an exact model: a tiny backbone in a folder, and digits as files."""

import functools
import json

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

import lethe_ray
from lethe_ray.models.spec import ModelSpec

_digits = load_digits(n_class=4)
PIXELS, LABELS = (_digits.images * 15).astype(np.uint8), _digits.target
NAMES = ["cat2", "cat10", "<b>dog", "Émile"]
ARGS = {"img_size": 8, "patch_size": 4, "embed_dim": 24, "depth": 1, "num_heads": 2, "mlp_ratio": 1}


def path_of(row, split="train"):
    return f"{split}/{NAMES[LABELS[row]]}/{row}.png"


def write_images(folder, rows, split="train"):
    for row in rows:
        (folder / path_of(row, split)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(folder / path_of(row, split))
    return folder


@functools.cache
def _backbone_files(name):
    factory = ModelSpec(name=name, args=ARGS).factory(7, download=False)
    torch.manual_seed(0)
    for parameter in (model := factory.build()).parameters():
        parameter.detach().normal_(std=0.3)
    return factory.export(model.serialise(), list("abcdefg"))


def write_backbone(folder, name="vit_tiny_patch16_224"):
    folder.mkdir(exist_ok=True)
    for file, content in _backbone_files(name).items():
        (folder / file).write_bytes(content)
    return folder


def fitted(root, rows, name="out", **options):
    data = write_images(root / f"{name}_images", rows)
    return lethe_ray.fit(write_backbone(root / "backbone"), data, root / name, quiet=True, **options)


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def receipt_in(out):
    return json.loads((out / "receipt.json").read_text())


@torch.no_grad()
def in_plain_timm(out, rows, *, features=False):
    model = timm.create_model(f"local-dir:{out}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack([transform(Image.fromarray(PIXELS[row]).convert("RGB")) for row in rows])
    return model.forward_head(model.forward_features(inputs), pre_logits=features).double().numpy()
