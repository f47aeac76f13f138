"""The loop that people write today: serial Optuna, a DataLoader with PIL transforms, fp32, all cores, an exact SVC.

    python benchmarks/baseline.py SWEEP.json

It uses nothing of lethe_ray. It reads the sweep that `workload.py` writes, so both have the same model, data, epochs
and ranges, and it prints each trial's AG. Its references are trained once.
"""

import copy
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.svm import SVC
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]


def scale_of(model: dict[str, Any]) -> tuple[Any, Any]:
    """The mean and standard deviation of the model's inputs."""
    return (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD) if model.get("pretrained") else ((0.5,), (0.5,))


class Photos(Dataset[tuple[Tensor, int]]):
    def __init__(self, pixels: Any, labels: Any, model: dict[str, Any], *, augment: bool) -> None:
        self.pixels, self.labels = pixels, labels
        size = model.get("input_size") or model["args"]["img_size"]
        steps = [transforms.RandomCrop(pixels.shape[1], padding=4), transforms.RandomHorizontalFlip()] * augment
        steps += [transforms.Resize(size)] * (size != pixels.shape[1])
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(*scale_of(model))])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), int(self.labels[row])


def loader(photos: Photos, batch_size: int, *, shuffle: bool) -> DataLoader[tuple[Tensor, int]]:
    on_gpu = DEVICE.type == "cuda"
    return DataLoader(photos, batch_size, shuffle, num_workers=4 * on_gpu, pin_memory=on_gpu, persistent_workers=on_gpu)


def cross_entropy(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(images), labels)


def train(model: nn.Module, photos: Photos, recipe: dict[str, Any], loss: Loss = cross_entropy) -> nn.Module:
    batches = loader(photos, recipe["batch_size"], shuffle=True)
    kind: Any = torch.optim.AdamW if recipe["optimizer"] == "adamw" else partial(torch.optim.SGD, momentum=0.9)
    optimizer = kind(model.parameters(), recipe["lr"], weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe["epochs"] * len(batches))
    model.train()
    for _ in range(recipe["epochs"]):
        for images, labels in batches:
            optimizer.zero_grad()
            loss(model, images.to(DEVICE), labels.to(DEVICE)).backward()
            optimizer.step()
            if recipe.get("schedule") == "cosine":
                schedule.step()
    return model


def contrastive(original: Any, ratio: float, tau: float, black: Tensor) -> Loss:
    maps: list[Tensor] = []
    original.eval().blocks[-1].attn.fused_attn = False
    original.blocks[-1].attn.attn_drop.register_forward_hook(lambda layer, given, made: maps.append(made))

    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            negative = original(images)
            scores = maps[0][:, :, 0, 1:].mean(dim=1)
            hidden = torch.zeros_like(scores).scatter(1, scores.topk(int(ratio * scores.shape[1])).indices, 1.0)
            hidden = F.interpolate(hidden.view(-1, 1, *original.patch_embed.grid_size), images.shape[2:])
            positive = original(torch.where(hidden.bool(), black, images))
            maps.clear()
        anchor = model(images)
        pair = torch.stack([F.cosine_similarity(anchor, positive), F.cosine_similarity(anchor, negative)], dim=1)
        return F.cross_entropy(pair / tau, torch.zeros_like(labels))

    return loss


@torch.no_grad()
def measure(model: nn.Module, sets: list[Photos]) -> Any:
    """FA, RA, TA and MIA, from the forget, retain and validation sets."""
    model.eval()
    figures, confidences = [], []
    for photos in sets:
        made = torch.cat([model(images.to(DEVICE)).softmax(dim=1) for images, _ in loader(photos, 256, shuffle=False)])
        figures.append((made.argmax(dim=1).cpu().numpy() == photos.labels).mean())
        confidences.append(made.cpu().numpy()[np.arange(len(photos)), photos.labels][:, None])
    forget, retain, unseen = confidences
    attack = SVC(C=3, gamma="auto").fit(np.r_[retain[: len(unseen)], unseen], np.repeat([1, 0], len(unseen)))
    return 100 * np.array([*figures, (attack.predict(forget) == 0).mean()])


def searched(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if isinstance(value, dict)}


def suggest(trial: optuna.Trial, key: str, one: dict[str, Any]) -> Any:
    if "values" in one:
        return trial.suggest_categorical(key, one["values"])
    return trial.suggest_float(key, one["min"], one["max"], log=True)


def main(sweep: dict[str, Any]) -> None:
    scenario, data = sweep["scenario"], np.load(sweep["scenario"]["data"]["npz"])
    pixels, labels, spec = data["x_train"], data["y_train"], scenario["model"]
    mean, std = (torch.tensor(values, device=DEVICE).view(-1, 1, 1) for values in scale_of(spec))
    validation, rows = np.split(np.random.RandomState(0).permutation(len(labels)), [len(labels) // 10])
    forget, retain = np.split(rows, [round(scenario["forget"]["fraction"] * len(rows))])

    def photos(rows: Any, *, augment: bool = True) -> Photos:
        return Photos(pixels[rows], labels[rows], spec, augment=augment)

    def reference(rows: Any) -> nn.Module:
        torch.manual_seed(0)
        model = timm.create_model(spec["name"], spec.get("pretrained", False), num_classes=10, **spec.get("args", {}))
        return train(model.to(DEVICE), photos(rows), scenario["training"])

    judged = [photos(rows, augment=False) for rows in (forget, retain, validation)]
    original, target = reference(rows), measure(reference(retain), judged)
    for name, options in sweep["methods"].items():

        def objective(trial: optuna.Trial, name: str = name, options: dict[str, Any] = options) -> float:
            recipe = options | {key: suggest(trial, key, one) for key, one in searched(options).items()}
            model = copy.deepcopy(original)
            if name == "lethevit":
                first = recipe | {"lr": recipe.get("cl_lr", recipe["lr"]), "epochs": recipe["cl_epochs"]}
                loss = contrastive(copy.deepcopy(original), recipe["mask_ratio"], recipe.get("tau", 0.07), -mean / std)
                train(model, photos(forget), first, loss)
                recipe["epochs"] -= recipe["cl_epochs"]
            found = measure(train(model, photos(retain), recipe), judged)
            print(
                json.dumps({"method": name, "avg_gap": np.abs(found - target).mean(), "retain_acc": found[1]}),
                flush=True,
            )
            return float(np.abs(found - target).mean())

        if sweep["search"].get("sampler") == "grid":
            grid = optuna.samplers.GridSampler({key: one["values"] for key, one in searched(options).items()}, seed=0)
            optuna.create_study(sampler=grid).optimize(objective)
        else:
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
            study.optimize(objective, sweep["search"]["trials"])


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
