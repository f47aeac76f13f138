"""`lethe_ray.unlearn`, on a network and Datasets in plain PyTorch."""

import copy
import functools
import json

import pytest
import torch
from deletions import LABELS, PIXELS
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import lethe_ray
from lethe_ray.data import cache

INPUTS, TARGETS = torch.tensor(PIXELS[:750]).flatten(1) / 64 - 2, torch.tensor(LABELS[:750])
DATA = TensorDataset(INPUTS, TARGETS)
SETS = {
    "forget": Subset(DATA, range(60)),
    "retain": Subset(DATA, range(60, 250)),
    "unseen": Subset(DATA, range(250, 750)),
}
QUICK = {"max_accuracy_drop": 20, "overrides": {"methods": {"rl": {"optimizer": "adamw", "lr": 0.01, "epochs": 3}}}}


@functools.cache
def trained():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 5))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(INPUTS[:250]), TARGETS[:250]).backward()
        optimizer.step()
    return model


def accuracy(model, rows):
    return 100 * (copy.deepcopy(model).eval()(INPUTS[rows]).argmax(1) == TARGETS[rows]).double().mean().item()


def test_it_returns_a_new_model_with_true_figures_and_changes_nothing_else(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = trained()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    result = lethe_ray.unlearn(model, **SETS, trials=2, max_accuracy_drop=20, quiet=True)

    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert (model.training, torch.get_rng_state().equal(state), list(tmp_path.iterdir())) == (True, True, [])
    assert tuple(capsys.readouterr()) == ("", "")
    test = [250 + int(name.removeprefix("unseen/")) for name in result.receipt["test_images"]]
    for figures, network in ((result.before, model), (result.after, result.model)):
        found = [figures["forget_acc"], figures["test_acc"]]
        assert found == pytest.approx([accuracy(network, range(60)), accuracy(network, test)])
    assert result.after["forget_acc"] < result.before["forget_acc"] == 100
    assert (type(result.model), len(result.receipt["forgotten"])) == (nn.Sequential, 60)


def test_streamed_datasets_give_the_same_model_and_a_folder_gets_its_files(tmp_path, monkeypatch):
    first = lethe_ray.unlearn(trained(), **SETS, **QUICK, quiet=True)
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    second = lethe_ray.unlearn(trained(), **SETS, **QUICK, out=tmp_path, quiet=True)
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(torch.load(tmp_path / "model/state_dict.pt"), dict(first.model.state_dict()))
    assert json.loads((tmp_path / "receipt.json").read_text()) == second.receipt


def test_forget_items_that_are_in_retain_too_are_not_trained_on_as_retained():
    result = lethe_ray.unlearn(trained(), **SETS | {"retain": Subset(DATA, range(250))}, **QUICK, quiet=True)
    copies = {file["path"]: file["copy_of"] for file in result.receipt["forgotten"] if file["copy_of"]}
    assert copies == {f"retain/{row}": f"forget/{row}" for row in range(60)}


def test_without_a_good_trial_there_is_no_model():
    result = lethe_ray.unlearn(trained(), **SETS, overrides={"methods": {"ga": {"lr": 1e6}}}, quiet=True)
    assert (result.model, result.receipt, result.verdict, result.after) == (None, None, "not_forgotten", {})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forget": DataLoader(DATA)}, "forget: is a DataLoader. Give its .dataset"),
        ({"forget": []}, "forget: is empty"),
        ({"budget": -1}, "^budget -1: use a number"),
        ({"unseen": []}, "unseen: needs two or more images"),
        ({"unseen": SETS["retain"]}, "unseen: needs two or more images"),
        ({"retain": [(INPUTS[99], 7)]}, r"retain\[0\]: has the label 7, and the model has 5 outputs"),
        ({"retain": [(INPUTS[99, :9], 1)]}, r"retain\[0\]: its input has the shape \[9\]"),
        ({"retain": TensorDataset(INPUTS[60:250], (TARGETS[60:250] + 1) % 5)}, "seem to be in another order"),
        ({"model": {}}, "model: is a dict"),
        ({"model": nn.Sequential(nn.Linear(64, 5), nn.Softmax(1))}, "returns probabilities"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(lethe_ray.InputError, match=cause):
        lethe_ray.unlearn(**{"model": trained()} | SETS | change, quiet=True)
