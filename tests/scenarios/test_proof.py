"""A model that was trained in plain PyTorch is run as its owner runs it, or is refused."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image
from support import plan_of, run_here, scenario_of
from torchvision import transforms

from lethe_ray import InputError
from lethe_ray.deletion.winner import pick_run
from lethe_ray.training.loop import predict
from lethe_ray.training.runtime import WorkerRuntime

NETWORK = """
from torch import nn

def build(num_classes):
    layers = nn.Conv2d(3, 12, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(5), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(300, num_classes))
"""
_random = np.random.RandomState(0)
LABELS = np.arange(180) % 6
PIXELS = _random.normal(_random.uniform(110, 146, (6, 10, 10, 3))[LABELS], 60).clip(0, 255).astype(np.uint8)
NAMES = ["a", "b", "c", "d", "e", "f"]
INPUTS = torch.stack([transforms.Normalize(0.5, 0.5)(transforms.ToTensor()(image)) for image in PIXELS])


def network(outputs=6):
    exec(NETWORK, defined := {})
    torch.manual_seed(0)
    return defined["build"](outputs)


@functools.cache
def trained():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(INPUTS[:120]), torch.tensor(LABELS[:120])).backward()
        optimizer.step()
    return model


def request(root, names=NAMES, state=None, change=lambda pixels: pixels, orientation=1, **scenario):
    """Output i has learned the folder names[i]."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    for row, label in enumerate(LABELS):
        (folder := root / "images" / ("train" if row < 120 else "val") / names[label]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(change(PIXELS[row])).save(folder / f"{row}.png", exif=exif)
    (root / "nets.py").write_text(NETWORK)
    (root / "delete.txt").write_text("\n".join(f"{row}.png" for row in range(30)))
    torch.save(state or trained().state_dict(), root / "w.pt")
    model = {"name": "nets:build", "code": str(root), "checkpoint": str(root / "w.pt")} | scenario.pop("model", {})
    scenario |= {"data": {"folder": str(root / "images")}, "forget": {"file": str(root / "delete.txt")}}
    sweep = {"name": "tiny", "storage": str(root / "runs"), "seeds": {"final": [1]}}
    return sweep | {"scenario": {"type": "deletion", "model": model, **scenario}, "methods": {"ft": {"epochs": 1}}}


def assert_runs_as_trained(found):
    images = found.train(WorkerRuntime())
    rows = [int(path.rpartition("/")[2].removesuffix(".png")) for path in found.dataset.train.ids]
    logits = predict(found.model.build(), images)[:, :6]
    torch.testing.assert_close(logits, trained()(INPUTS[rows]).detach(), atol=1e-4, rtol=0)
    assert images.labels.tolist() == LABELS[rows].tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["B", "a", "c", "d", "e", "f"],
        ["a", "B", "c", "d", "e", "f"],
        ["c1", "c10", "c2", "c3", "c4", "c5"],
        ["c1", "c2", "c3", "c4", "c5", "c10"],
    ],
)
def test_the_size_the_normalisation_and_either_usual_order_are_found(tmp_path, log, names):
    found = scenario_of(request(tmp_path, names))
    assert_runs_as_trained(found)
    assert f"{', '.join(names)} (" in log.text
    assert found.assumed["normalisation (--mean, --std)"].startswith("mean 0.5 0.5 0.5, std 0.5 0.5 0.5 (found")


@pytest.mark.parametrize("names", [list("abcedf"), list("badcfe"), list("bcdeaf")])
def test_another_order_is_refused_with_the_order_that_the_model_has(tmp_path, names):
    with pytest.raises(InputError, match=f"Its order seems to be {', '.join(map(repr, names))}"):
        scenario_of(request(tmp_path, names))
    assert_runs_as_trained(scenario_of(request(tmp_path, names, labels=names)))


def test_a_class_that_is_never_right_stops_the_run_until_it_is_called_weak(tmp_path):
    state = trained().state_dict() | {"4.bias": trained()[4].bias.detach() - 1000 * (torch.arange(6) == 2)}
    with pytest.raises(InputError, match=r"never gets the training images of these classes right: 'c' \(0 of 20"):
        scenario_of(request(tmp_path, state=state))
    assert scenario_of(request(tmp_path, state=state, weak_classes=["c"])).dataset.class_names == NAMES


@pytest.mark.parametrize(
    ("spoil", "title", "value"),
    [
        ({"orientation": 6}, "EXIF rotation (--exif)", "ignored (found"),
        ({"orientation": 6, "change": np.rot90}, "EXIF rotation (--exif)", "applied (the default; no other"),
        ({"change": lambda pixels: pixels[..., ::-1]}, "channels (--bgr)", "BGR (found"),
    ],
)
def test_rotation_and_the_order_of_channels_are_those_of_training(tmp_path, spoil, title, value):
    found = scenario_of(request(tmp_path, **spoil))
    assert_runs_as_trained(found)
    assert found.assumed[title].startswith(value)


def test_averaged_weights_that_lag_are_passed_over_unless_they_are_asked_for(tmp_path):
    state = {"model": trained().state_dict(), "model_ema": network().state_dict()}
    found = scenario_of(request(tmp_path, state=state))
    assert_runs_as_trained(found)
    assert found.assumed["weights (--weights)"].startswith("model, plain (found")
    with pytest.raises(InputError, match=r"as chance would|never gets|another order"):
        scenario_of(request(tmp_path, state=state, model={"weights": "averaged"}))


@pytest.mark.parametrize("outputs", [8, 1000])
def test_a_wide_head_keeps_its_outputs_and_a_small_surplus_needs_the_classes(tmp_path, outputs):
    state = trained().state_dict()
    state["4.weight"] = torch.nn.functional.pad(state["4.weight"], (0, 0, 0, outputs - 6))
    state["4.bias"] = torch.nn.functional.pad(state["4.bias"], (0, outputs - 6), value=-20)
    if outputs == 8:
        with pytest.raises(InputError, match="outputs that it uses with --classes"):
            scenario_of(request(tmp_path, state=state))
    found = scenario_of(request(tmp_path, state=state, labels=NAMES if outputs == 8 else None))
    assert_runs_as_trained(found)
    assert found.factory.classes == outputs


def test_a_second_request_runs_the_model_as_the_first_did(tmp_path):
    sweep = request(tmp_path, orientation=6)
    run_here(sweep)
    (tmp_path / "delete.txt").write_text("40.png")
    sweep["scenario"]["model"]["checkpoint"] = str(tmp_path / "runs/tiny/best/ft/w.pt")
    assumed = scenario_of(sweep).assumed
    assert assumed["EXIF rotation (--exif)"] == "ignored (given)"
    assert assumed["classes (--classes)"] == "a, b, c, d, e, f (from the earlier request)"


def test_a_model_that_has_lost_a_class_is_not_exported(tmp_path, monkeypatch):
    (tmp_path / "blind.py").write_text(
        "from lethe_ray.methods import OneShotMethod\n"
        "class Blind(OneShotMethod):\n"
        "    def unlearn(self, model, forget, retain, context):\n"
        "        model.network[4].bias.data[3] = -1000\n"
    )
    monkeypatch.chdir(tmp_path)
    session, _ = run_here(request(tmp_path) | {"methods": {"blind": {"type": "blind:Blind"}}})
    run, causes = pick_run(session.scheduler.results)
    assert (run, causes[0].endswith("it has lost classes that were meant to stay: 'd'.")) == (None, True)


def test_a_given_value_that_fits_far_worse_than_a_usual_one_is_doubted(tmp_path):
    def notes(**model):
        return plan_of(request(tmp_path, model=model)).prepare(dry_run=False).notes

    doubts = [note for note in notes(mean=[0.5], std=[0.5], input_size=6) if "check the given" in note]
    assert (len(doubts), doubts[0].endswith("but 100% with 10x10.")) == (1, True)
    assert not [note for note in notes(mean=[0.5], std=[0.5], input_size=10) if "check the given" in note]
