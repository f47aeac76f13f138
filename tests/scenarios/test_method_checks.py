"""The contract checks pass for sound methods, and each of them catches the fault that it is for."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import field_validator
from support import QUICK

from lethe_ray.cli import main
from lethe_ray.methods import Learner, OneShotMethod, Recipe, check_method, fit_images
from lethe_ray.methods.registry import BUILT_IN, built_in_methods
from lethe_ray.storage import Folder
from lethe_ray.storage.references import ReferenceCache

OWN = Path(__file__).parents[2] / "sweeps/own"


@pytest.fixture(scope="module", autouse=True)
def _references_trained_once(tmp_path_factory):
    cache = ReferenceCache(Folder.at(tmp_path_factory.mktemp("references")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lethe_ray.scenarios.method_checks.ReferenceCache", lambda scratch: cache)
        yield


@pytest.mark.parametrize("name", ["neggrad:NegGradPlus", "gdumb.py:GDumb"])
def test_the_worked_examples_pass(capsys, name):
    assert main(["check", str(OWN / name), "--set", "epochs=3"]) == 0
    assert {line[:8] for line in capsys.readouterr().out.splitlines()} == {"ok      "}


@pytest.mark.parametrize("name", built_in_methods(OneShotMethod))
def test_our_one_shot_methods_pass(name):
    options = {"iu": {"fisher_samples": 5}, "ssd": {"alpha": 1}, "mimic": {}}.get(name, {"epochs": 3})
    assert check_method(BUILT_IN[name][0], options) == []


def test_so_does_er():
    assert check_method(BUILT_IN["er"][0], QUICK["er"] | {"epochs": 2}) == []


class Sound(OneShotMethod, Recipe):
    epochs: int = 3

    def unlearn(self, model, forget, retain, context):
        fit_images(model, retain[np.random.permutation(len(retain))[:50]], self, context)


class Idle(Sound):
    def unlearn(self, model, forget, retain, context):
        pass


class Unseeded(Sound):
    def unlearn(self, model, forget, retain, context):
        model.network.head.bias.data += np.random.default_rng().random()


class Counting(Sound):
    def unlearn(self, model, forget, retain, context):
        steps = itertools.count(1)
        fit_images(model, retain, self, context, loss=lambda model, batch: model(batch.images).mean() / next(steps))


class NeedsTwo(Sound):
    def unlearn(self, model, forget, retain, context):
        model.network.head.bias.data[forget.labels[1]] -= 1


class Widens(Sound):
    def unlearn(self, model, forget, retain, context):
        model.network.head = torch.nn.Linear(16, 11)


class Doubles(Sound):
    @field_validator("lr")
    @classmethod
    def _double(cls, lr):
        return 2 * lr


@pytest.mark.parametrize(
    ("method", "broken"),
    [
        (Sound, []),
        (Idle, ["it changes the model"]),
        (Unseeded, ["one seed gives one result"]),
        (Counting, ["it goes on from a checkpoint"]),
        (NeedsTwo, ["it runs on a forget set of one image"]),
        (Widens, ["it runs, leaves the data alone, and can be exported"]),
        (Doubles, ["its options survive a record"]),
    ],
)
def test_a_one_shot_fault_is_caught(method, broken):
    assert [problem.partition(":")[0] for problem in check_method(method)] == broken


@pytest.mark.parametrize(
    ("edit", "broken"),
    [
        (("self.memory.pop(label, None)", "pass"), "a request deletes the class's images"),
        ((', "memory": self.memory', ""), "it goes on from a checkpoint"),
        (("nn.GELU()", "nn.Sequential(nn.GELU())"), "the layer Sequential cannot be exported"),
    ],
)
def test_a_continual_fault_is_caught(tmp_path, capsys, edit, broken):
    (tmp_path / "faulty.py").write_text((OWN / "gdumb.py").read_text().replace(*edit))
    assert main(["check", str(tmp_path / "faulty:GDumb"), "--set", "epochs=2"]) == 1
    printed = capsys.readouterr().out
    assert printed.count("FAILED") == 1
    assert f"FAILED  {broken}" in printed or f"TypeError: {broken}" in printed


def test_a_learner_cannot_mask_its_predictions():
    with pytest.raises(TypeError, match="`predict` is fixed"):
        type("Masking", (Learner,), {"predict": None})


def test_bad_options_are_exit_2(capsys):
    assert main(["check", str(OWN / "neggrad:NegGradPlus"), "--set", "climb=2"]) == 2
    assert "climb: must be less than 1" in capsys.readouterr().err
