"""Each kind of backbone gives a model that its own library loads, and that can grow, forget and be verified."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
import transformers
from exact_models import LABELS, NAMES, PIXELS, in_plain_timm, write_backbone, write_images
from PIL import Image

import lethe_ray
from lethe_ray.cli import main

NETWORK = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, num_classes{}){})
"""
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8, "patch_size": 4}


def through_its_life(root, backbone, *verify, **options):
    model = lethe_ray.fit(backbone, write_images(root / "data", [0, 1, 2, *range(60, 160)]), root / "out", **options)
    model.add(write_images(root / "data", range(3, 20))).unlearn(["train/cat2"])
    assert main(["verify", str(model.folder), f"--data={root}/data", *verify]) == 0
    return model


def assert_classifies(logits, model):
    rows = [row for row in range(60, 160) if LABELS[row]]
    assert np.mean([model.classes[logits[row - 60].argmax()] == NAMES[LABELS[row]] for row in rows]) > 0.8


def test_a_distilled_timm_model_has_its_ridge_in_both_heads(tmp_path):
    model = through_its_life(tmp_path, write_backbone(tmp_path / "b", "deit_tiny_distilled_patch16_224"))
    assert_classifies(in_plain_timm(model.folder, range(60, 160)), model)


@pytest.mark.parametrize("name", ["Dinov2Model", "DeiTForImageClassificationWithTeacher"])
def test_a_transformers_backbone_loads_with_its_names_and_its_processor(tmp_path, name):
    torch.manual_seed(0)
    network = (kind := getattr(transformers, name))(kind.config_class(**VIT, initializer_range=0.3))
    network.save_pretrained(tmp_path / "b")
    model = through_its_life(tmp_path, tmp_path / "b", keep_features=True)
    loaded = getattr(transformers, name.replace("Model", "ForImageClassification")).from_pretrained(
        model.folder / "model"
    )
    images = [Image.fromarray(PIXELS[row]).convert("RGB") for row in range(60, 160)]
    inputs = transformers.AutoImageProcessor.from_pretrained(model.folder / "model")(images, return_tensors="pt")
    assert list(loaded.config.id2label.values()) == model.classes
    assert_classifies(loaded(**inputs).logits, model)


def test_a_torchvision_checkpoint_keeps_every_tensor_but_its_head(tmp_path):
    torch.manual_seed(0)
    torch.save(given := torchvision.models.shufflenet_v2_x0_5().state_dict(), tmp_path / "w.pt")
    model = through_its_life(tmp_path, "torchvision:shufflenet_v2_x0_5", checkpoint=tmp_path / "w.pt", input_size=16)
    stored = safetensors.torch.load_file(model.folder / "model/model.safetensors")
    assert [name for name in given if not torch.equal(given[name], stored[name])] == ["fc.weight", "fc.bias"]
    assert "the backbone's weights are your own" in model.receipt["warnings"][-1]


def own_network(root, module, *changes):
    (root / f"{module}.py").write_text(text := NETWORK.format(*changes))
    exec(text, names := {})
    torch.manual_seed(0)
    torch.save(names["build"](9).state_dict(), root / "w.pt")
    return f"{root}/{module}:build"


def test_a_function_of_ones_own_is_run_by_verify_only_if_it_is_named(tmp_path, capsys):
    function = own_network(tmp_path, "exact_net", "", "")
    model = through_its_life(tmp_path, function, f"--model={function}", checkpoint=tmp_path / "w.pt", input_size=8)
    assert_classifies(model.load()(torch.tensor(PIXELS[60:160, None]) / 255), model)
    assert main(["verify", str(model.folder), f"--data={tmp_path}/data"]) == 2
    assert "--model DIR/exact_net:build" in capsys.readouterr().err


@pytest.mark.parametrize(("module", "changes"), [("no_bias", (", False", "")), ("squashed", ("", ", nn.Tanh()"))])
def test_a_network_that_does_not_end_in_a_linear_layer_is_refused(tmp_path, module, changes):
    function, data = own_network(tmp_path, module, *changes), write_images(tmp_path / "data", range(9))
    with pytest.raises(lethe_ray.InputError, match="does not end in a linear layer with a bias"):
        lethe_ray.fit(function, data, tmp_path / "out", checkpoint=tmp_path / "w.pt", input_size=8)
    assert not (tmp_path / "out").exists()
