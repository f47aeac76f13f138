"""A sweep small enough for any test, and ways to run it."""

import copy
import json
import subprocess
import sys
from contextlib import suppress

import safetensors.torch
import torch

from lethe_ray.config import yaml_text
from lethe_ray.config.plan import Plan
from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import Resources
from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.data.tasks import Tasks, TaskSpec
from lethe_ray.executors.local import LocalExecutor
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.executors.worker import Worker
from lethe_ray.models.spec import ModelSpec
from lethe_ray.report.publish import Publisher
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.session import Session

TINY_VIT = {"img_size": 8, "patch_size": 4, "in_chans": 1, "embed_dim": 16, "depth": 1, "num_heads": 2, "mlp_ratio": 1}
_SWEEP = {
    "name": "tiny",
    "scenario": {
        "data": {"name": "digits", "train_size": 200, "test_size": 100},
        "model": {"name": "vit_tiny_patch16_224", "args": TINY_VIT},
        "training": {"optimizer": "adamw", "lr": 0.01, "epochs": 6, "batch_size": 32},
        "forget": {"fraction": 0.2},
    },
    "methods": {
        "lethevit": {"epochs": 3, "cl_epochs": 1, "mask_ratio": 0.25, "lr": {"min": 1e-4, "max": 0.1, "log": True}},
        "ft": {"epochs": 2, "lr": {"min": 1e-4, "max": 0.1, "log": True}},
    },
    "search": {"trials": 2, "objectives": {"avg_gap": "min", "test_acc": "max"}},
    "seeds": {"search": [0], "final": [1]},
}


_SOLVER = {"epochs": 6, "lr": 0.03, "momentum": 0.9, "batch_size": 32, "rehearsal_size": 160}
_GENERATIVE = _SOLVER | {"generator_epochs": 25, "generator_lr": 0.002, "latent_size": 4}
QUICK = {
    "er": _SOLVER | {"samples_per_class": 10},
    "dgr": _GENERATIVE,
    "sa": _GENERATIVE | {"forget_steps": 10, "forget_samples": 100},
    "ar": {"components": 36, "window": 10, "sigma_decay": 0.7, "readout_lr": 1, "lr": 0.03, "rehearsal_size": 160},
    "ewc": {"epochs": 6, "lr": 0.001, "batch_size": 32},
    "sft": {"epochs": 6, "lr": 0.001, "batch_size": 32, "later_lr_factor": 0.5},
    "exact": {"filters": 8, "grid": 4},
}
"""Options with which each continual method learns some digits in a second or two."""
_CONTINUAL = {
    "name": "tiny",
    "scenario": {
        "type": "continual",
        "data": {"name": "digits", "train_size": 600, "test_size": 300},
        "tasks": [{"learn": [0, 1, 2]}, {"suppress": [1]}, {"learn": [3, 4]}],
        "training": {"epochs": 5, "lr": 0.001, "batch_size": 32},
    },
    "methods": {"er": QUICK["er"]},
    "seeds": {"search": [0], "final": [1]},
}


def tiny_sweep(storage, *assignments):
    return _changed(_SWEEP, storage, assignments)


def continual_sweep(storage, *assignments):
    return _changed(_CONTINUAL, storage, assignments)


def _changed(sweep, storage, assignments):
    raw = RawConfig.read(copy.deepcopy(sweep) | {"storage": str(storage)})
    for assignment in assignments:
        raw.override(assignment)
    return raw.values


def write_sweep(path, sweep):
    path.write_text(yaml_text.dump(sweep), encoding="utf-8")
    return path


def plan_of(sweep):
    return Plan.of(RawConfig.read(sweep))


def scenario_of(sweep):
    (scenario,) = plan_of(sweep).prepare(dry_run=False).scenarios.values()
    return scenario


def session_of(sweep, *, on_this_cpu=False):
    plan = plan_of(sweep)
    return Session(plan, plan.prepare(dry_run=False), on_this_cpu=on_this_cpu)


class _Stopped(BaseException):
    pass


class _Overlapping:
    """Takes several jobs before it finishes the first, as a cluster does, but in a fixed order.

    Each job gets a new worker, so 0 slots run one job at a time with nothing kept between them.
    """

    def __init__(self, slots):
        self._slots = slots

    def run(self, queue, lease):
        taken = []
        while not queue.done:
            while len(taken) < max(1, self._slots) and (job := queue.take()):
                taken.append(job)
            queue.finish(job := taken.pop(0), execute(job, queue))


def run_here(sweep, *, stop_after=None, slots=1, use_gpu=False, on_this_cpu=False):
    """Runs a sweep on the local executor, whatever its own runner and sizes. Returns the session and the jobs run."""
    session, done = session_of(sweep, on_this_cpu=on_this_cpu), []
    resources = Resources(
        runner="local", gpus_per_trial=int(use_gpu), precision=session.plan.settings.resources.precision
    )

    def stop_in_time(event):
        done.extend([event.job] * (event.kind == "finished"))
        if len(done) == stop_after:
            raise _Stopped

    session.begin()
    session.scheduler.listeners.append(stop_in_time)
    executor = LocalExecutor(resources) if slots == 1 else _Overlapping(slots)
    with suppress(_Stopped):
        if stop_after != 0:
            executor.run(session.scheduler, Lease(session.plan.folder.root))
    Publisher(session.scheduler).close()
    session.export()
    return session, done


def command(*arguments, **options):
    """`python -m lethe_ray.sweep` in a process of its own."""
    line = [sys.executable, "-m", "lethe_ray.sweep", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, timeout=800, **options)


def build_model(name="vit_tiny_patch16_224", classes=3, seed=0, **args):
    torch.manual_seed(seed)
    return ModelSpec(name=name, args=TINY_VIT | args).factory(classes, download=False).build()


def random_images(count, classes=3, shape=(1, 8, 8), seed=0):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(1, 256, (count, *shape), generator=generator, dtype=torch.uint8)
    labels = torch.arange(count) % classes
    return ImageSet.on(torch.device("cpu"), Images(pixels.numpy(), labels.numpy(), list(range(count))))


def weights_of(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def descend(model, loss, rate):
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    with torch.no_grad():
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter -= rate * gradient


def tasks_of(*words):
    """From words such as "L012" and "S1"."""
    kinds = {"L": "learn", "S": "suppress"}
    return Tasks.of([TaskSpec.parse({kinds[word[0]]: list(word[1:])}) for word in words], "0123456789")


def load_export(folder):
    """A continual winner, loaded as docs/outputs.md shows."""
    config = json.loads((folder / "config.json").read_text())
    model = torch.nn.Sequential(*(getattr(torch.nn, name)(**arguments) for name, arguments in config["layers"]))
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    return model.eval(), config


def execute(job, queue):
    """Runs one job of a queue, and returns its error."""
    return Worker(queue.context, ResourcePlan("local", 1, 0)).run(job, lambda *_: None)
