"""Stored exact models and continual exports open whole, on any CPU. Never change the archive to pass a test."""

import json
import tarfile
from pathlib import Path

import pytest
import safetensors.torch
from exact_models import path_of, write_images

from lethe_ray import ExactModel
from lethe_ray.cli import main


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("exact_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["features", "no_features"])
def test_an_exact_model_is_verified_forgets_and_grows(capsys, name):
    assert main(["verify", name, "--data=data"]) == 0
    model = ExactModel(name).unlearn([path_of(1)], "data").add(write_images(Path("data"), [30, 31]))
    assert (model.receipt["retained"]["count"], model.receipt["forgotten_earlier"]) == (30, 2)
    assert main(["verify", name, "--data=data"]) == 0
    assert "30 retained images gives the same sums" in capsys.readouterr().out


def test_a_continual_export_goes_on_with_its_own_filters(capsys):
    assert main(["continue", "continual", "--suppress=0", "--learn=7", "--data=digits", "--out=next"]) == 0
    old, new = (safetensors.torch.load_file(f"{name}/model.safetensors") for name in ("continual", "next"))
    assert old["0.weight"].equal(new["0.weight"])
    assert new["5.weight"].any(1).nonzero()[:, 0].tolist() == [2, 3, 4, 7]
    assert json.loads(Path("next/config.json").read_text())["retained_classes"] == [2, 3, 4, 7]
