"""Wrote format_1.tar.xz, with the code of release 6670dc9. The archive is evidence: never write it with later code.

    git clone . /tmp/release && git -C /tmp/release checkout 6670dc9
    REPO=$PWD && cd /tmp && PYTHONPATH=/tmp/release $REPO/.venv/bin/python $REPO/tests/release/write_format_1.py

Each case is a folder with a user's inputs and what the release stored for them. Jobs run in this process in place of
Ray's workers, and the host is called "host". Reports and tensorboard/, which are made from the records, are left out.
Nothing else is left out, and no file is edited.

A continual network takes 1.3 MB. So the joint baseline and every method but AR train with lr = weight_decay = 1, which
drives their weights to zero, and zeros compress. Their files are whole, but only AR's model has learned anything.
"""

# The internal modules named here are those of the release, which the import sorter cannot find.
# isort: skip_file

import json
import lzma
import os
import shutil
import socket
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

import lethe_ray
from lethe_ray import cli

RELEASE = "6670dc9"
ROOT = Path("/tmp/format_1")
ARCHIVE = Path(__file__).resolve().with_name("format_1.tar.xz")
DERIVED = {"report.html", "tensorboard", "ray.log", "__pycache__"}

VIT = {"img_size": 8, "patch_size": 4, "in_chans": 1, "embed_dim": 8, "depth": 1, "num_heads": 2, "mlp_ratio": 1}
ONE_SHOT = {
    "data": {"name": "digits", "train_size": 200, "test_size": 100},
    "model": {"name": "vit_tiny_patch16_224", "args": VIT},
    "training": {"optimizer": "adamw", "lr": 0.02, "epochs": 30, "batch_size": 32},
    "forget": {"fraction": 0.2},
}
VANISHING = {"optimizer": "sgd", "lr": 1, "weight_decay": 1, "momentum": 0, "epochs": 20, "batch_size": 128}
CONTINUAL = {
    "type": "continual",
    "data": {"npz": "digits.npz"},
    "tasks": [{"learn": [0, 1, 2]}, {"suppress": [1]}, {"learn": [3]}],
    "training": VANISHING,
}
AR = {"components": 16, "window": 10, "sigma_decay": 0.5, "lr": 0.03, "readout_lr": 1, "batch_size": 32}
SHRINK = """\
from pathlib import Path

import torch.nn.functional as F

from lethe_ray.methods import ByEpoch, OneShotMethod, Recipe, Share, fit_images


class Shrink(OneShotMethod, Recipe):
    keep: Share = 0.8

    def unlearn(self, model, forget, retain, context):
        for parameter in model.parameters():
            parameter.data *= self.keep
        fit_images(model, retain, self, context, loss=ByEpoch(logged_loss))


def logged_loss(epoch):
    with Path(__file__).with_name("epochs.log").open("a") as log:
        print(epoch, file=log)
    return lambda model, batch: F.cross_entropy(model(batch.images), batch.labels)
"""


def one_shot():
    short = {"epochs": 2}
    searched = short | {"lr": {"min": 1e-4, "max": 0.1, "log": True}}
    methods = {"lethevit": searched | {"cl_epochs": 1, "mask_ratio": 0.25}, "ft": searched}
    methods |= dict.fromkeys(("ga", "rl", "l1_sparse", "salun", "lotus", "qmul"), short)
    sweep(ONE_SHOT, methods | {"ga_ft": short | {"ga_epochs": 1}, "iu": {"alpha": 1, "fisher_samples": 20}})


def continual():
    write_npz()
    generative = VANISHING | {"generator_epochs": 1, "latent_size": 4}
    methods = {"ar": AR | {"readout_lr": {"min": 0.5, "max": 1}}, "er": VANISHING, "dgr": generative}
    methods["sa"] = generative | {"forget_steps": 2, "forget_samples": 10, "rehearsal_size": 100}
    sweep(CONTINUAL, methods | {"ewc": VANISHING | {"ewc_lambda": 1e-6}, "sft": VANISHING | {"later_lr_factor": 1}})


def own_method():
    Path("shrink.py").write_text(SHRINK)
    sweep(ONE_SHOT, {"shrink": {"type": "shrink:Shrink", "epochs": 2, "keep": {"min": 0.5, "max": 0.95}}})


def stopped_one_shot():
    Path("shrink.py").write_text(SHRINK)
    methods = {"shrink": {"type": "shrink:Shrink", "epochs": 4, "optimizer": "adamw"}}
    sweep(ONE_SHOT, methods, stop=lambda epochs, curves: epochs == 2)


def stopped_continual():
    write_npz()
    calls = []

    def after_the_first_task(epochs, curves):
        """The end of a task offers a second checkpoint for its last epoch."""
        calls.append(epochs)
        return calls.count(epochs) == 2

    sweep(CONTINUAL, {"ar": AR}, stop=after_the_first_task)


def deletion():
    from lethe_ray.data.arrays import Images
    from lethe_ray.data.images import ImageSet
    from lethe_ray.models.spec import ModelSpec
    from lethe_ray.training.context import Context
    from lethe_ray.training.loop import fit_images
    from lethe_ray.training.recipe import Recipe

    names = ["zero", "one", "two"]  # the model's order, which is not the sorted one
    digits = load_digits(n_class=len(names))
    noise = np.random.RandomState(0).normal(0, 120, digits.images.shape)  # makes unseen images hard
    pixels, labels = (digits.images * 15 + noise).clip(0, 255).astype(np.uint8), digits.target
    paths = [f"{('train', 'val', 'test')[row // 60]}/{names[labels[row]]}/{row}.png" for row in range(180)]
    for row, path in enumerate(paths):
        Path("images", path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(Path("images", path))
    Path("delete.txt").write_text("\n".join(paths[:20]) + "\n")

    spec = ModelSpec(name="vit_tiny_patch16_224", args=VIT | {"embed_dim": 16})
    blueprint = spec.blueprint(len(names), download=False)
    torch.manual_seed(0)
    model, images = blueprint.build(), ImageSet.on(torch.device("cpu"), Images(pixels[:60, None], labels[:60], []))
    fit_images(model, images, Recipe(optimizer="adamw", lr=0.01, epochs=60, batch_size=32), Context(0))
    Path("model").mkdir()
    for name, content in blueprint.export(model.serialise(), names).items():
        Path("model", name).write_bytes(content)

    request = "unlearn --model model --data images --forget delete.txt --out out --trials 2 --max-accuracy-drop 20"
    with without_ray():
        assert cli.main(request.split()) == 0


def write_npz():
    digits = load_digits(n_class=4)
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    np.savez("digits.npz", x_train=images[:120], y_train=labels[:120], x_test=images[120:180], y_test=labels[120:180])


def sweep(scenario, methods, stop=None):
    values = {"name": "tiny", "scenario": scenario, "methods": methods}
    values |= {"search": {"trials": 2}, "seeds": {"search": [0], "final": [1]}}
    Path("sweep.yaml").write_text(json.dumps(values, indent=1) + "\n")
    with without_ray(stop):
        assert cli.main(["sweep", "sweep.yaml"]) == (130 if stop else 0)
    with suppress(FileNotFoundError):
        Path("epochs.log").unlink()


def without_ray(stop=None):
    """Where `stop(epochs, curves)` holds in a final run, a checkpoint is stored and Ctrl-C is pressed."""
    from lethe_ray.search.checkpoints import Checkpoints
    from lethe_ray.search.jobs import RunMethod, execute
    from lethe_ray.training.context import Host

    def run_jobs(session, *_):
        schedule = session.schedule
        while job := schedule.take():

            def on_epoch(epochs, curves, checkpoint, job=job):
                if stop and isinstance(job, RunMethod) and job.phase == "final" and stop(epochs, curves):
                    Checkpoints(schedule.workshop.folder.checkpoints).save(job.id, checkpoint())
                    raise KeyboardInterrupt

            error = execute(job, schedule.workshop, Host(on_epoch=on_epoch), threads=1, use_gpu=False)
            assert error is None, error
            schedule.finish(job, error)

    return patch("lethe_ray.api._run_on_ray", run_jobs)


def pack(private):
    with lzma.open(ARCHIVE, "wb", preset=9) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(ROOT.rglob("*")):
            if path.is_file() and DERIVED.isdisjoint(path.parts):
                assert not any(text.encode() in path.read_bytes() for text in private), path
                entry = tarfile.TarInfo(str(path.relative_to(ROOT)))
                entry.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(entry, file)


def main():
    checkout = Path(lethe_ray.__file__).parents[1]
    state = subprocess.check_output(
        ["git", "-C", checkout, "describe", "--always", "--dirty", "--exclude=*"], text=True
    )
    assert state.startswith(RELEASE), f"lethe_ray comes from {checkout}, which is at {state}"
    assert "dirty" not in state, f"{checkout} has changes"
    shutil.rmtree(ROOT, ignore_errors=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    with patch("socket.gethostname", return_value="host"):
        for case in (one_shot, continual, own_method, deletion, stopped_one_shot, stopped_continual):
            (ROOT / case.__name__).mkdir(parents=True)
            os.chdir(ROOT / case.__name__)
            case()
    pack([f'"{socket.gethostname()}"', str(checkout), str(ARCHIVE.parents[2]), f"{Path.home()}/"])


if __name__ == "__main__":
    main()
