"""Makes deletion requests whose right answers are known: for each list, a model is really retrained without it.

    python benchmarks/retrains.py DIR MODEL DATA.npz --seed 1 --random 10 --subject 4 --memorised 4 --classes 2

DIR gets `plain/` and `subjects/`. Each has images, `manifest.csv`, `original.pt`, and NAME.txt with NAME.pt for each
request. `all.pt` is trained without any of the random lists. The command resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import owner
import torch

LISTED = 100
SIZES = {"train": 3000, "val": 500, "test": 1000}
SUBJECTS = {"train": (30, LISTED), "val": (10, 50), "test": (20, 50)}
HARDEST = 500


def images_of(npz: Path) -> tuple[np.ndarray, np.ndarray]:
    data = np.load(npz)
    return data["x_train"], data["y_train"]


def trained(model: str, folder: Path, name: str, listed: list[str], seed: int) -> None:
    if not (folder / f"{name}.pt").exists():
        owner.train(model, folder / "manifest.csv", folder / "partial", set(listed), seed)
        if listed:
            (folder / f"{name}.txt").write_text("\n".join(listed))
        (folder / "partial").rename(folder / f"{name}.pt")
        print(folder / name, flush=True)


def hardest(model: str, plain: Path, rows: list[owner.Row], outsider: Path) -> list[str]:
    """Return the training images on which a model of other images does worst, so that ours had to memorise them."""
    pixels, labels = owner.load(model, plain, rows)
    losses = torch.nn.functional.cross_entropy(
        owner.logits(owner.restored(model, outsider), pixels), labels, reduction="none"
    )
    return [rows[row]["path"] for row in losses.topk(HARDEST).indices]


def main(given: argparse.Namespace) -> None:
    plain, subjects, model = given.folder / "plain", given.folder / "subjects", given.model
    draw = np.random.RandomState(given.seed)
    pixels, labels = images_of(given.npz)
    if not (subjects / "manifest.csv").exists():
        half = len(labels) // 2
        owner.write_images(plain, pixels[:half], labels[:half], SIZES, given.seed)
        owner.write_subjects(subjects, pixels[half:], labels[half:], SUBJECTS, given.seed)
    rows = [row for row in owner.read_manifest(plain / "manifest.csv") if row["split"] == "train"]
    random = draw.permutation([row["path"] for row in rows]).reshape(-1, LISTED)[: given.random].tolist()

    def retrain(folder: Path, kind: str, lists: list[list[str]]) -> None:
        for number, listed in enumerate(lists):
            trained(model, folder, f"{kind}{number}", listed, 1000 * given.seed + number + 1)

    trained(model, plain, "original", [], given.seed)
    retrain(plain, "random", random)
    if given.subject or given.memorised:
        trained(model, subjects, "original", [], given.seed)
        people = owner.read_manifest(subjects / "manifest.csv")
        own = [[row["path"] for row in people if row["subject"] == f"train{one}"] for one in range(given.subject)]
        retrain(subjects, "subject", own)
        hard = hardest(model, plain, rows, subjects / "original.pt")
        retrain(plain, "memorised", [draw.permutation(hard)[:LISTED].tolist() for _ in range(given.memorised)])
    classes = np.random.RandomState(given.seed).permutation(owner.CLASSES)[: given.classes]
    retrain(plain, "class", [[row["path"] for row in rows if row["label"] == str(one)] for one in classes])
    if given.random == 10:
        trained(model, plain, "all", [path for listed in random for path in listed], 1000 * given.seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=owner.MODELS)
    parser.add_argument("npz", type=Path, help="with x_train and y_train: 30,000 images or more, of ten classes")
    parser.add_argument("--seed", type=int, default=1)
    for kind, count in {"random": 10, "subject": 4, "memorised": 4, "classes": 2}.items():
        parser.add_argument(f"--{kind}", type=int, default=count)
    main(parser.parse_args())
