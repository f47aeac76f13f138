"""A user's model comes in with its own preprocessing and labels, and goes out as it came."""

import argparse
import io
import json
import os

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from support import TINY_VIT, build_model, run_here, tiny_sweep

from lethe_ray.errors import BadValue, NotDownloadedYet
from lethe_ray.models.attention import checked_patch_grid, outputs_and_patch_scores
from lethe_ray.models.spec import ModelSpec

PHOTO = Image.fromarray(np.random.RandomState(0).randint(256, size=(37, 51, 3), dtype=np.uint8))
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
SWIN = {"embed_dim": 8, "depths": [1, 2], "num_heads": [1, 2], "window_size": 3, "image_size": 16, "patch_size": 2}
FAMILIES = {
    "ViTForImageClassification": VIT | {"intermediate_size": 16},
    "DeiTForImageClassification": VIT | {"intermediate_size": 16},
    "DeiTForImageClassificationWithTeacher": VIT | {"intermediate_size": 16},
    "Dinov2ForImageClassification": VIT | {"image_size": 24},
    "SwinForImageClassification": SWIN,
}


def logits_of(found):
    return found.factory.build().eval()(torch.tensor(found.transform(PHOTO))[None] / 255)


def written(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def repacked(found):
    return found.pack(found.as_stored(safetensors.torch.load(found.factory.build().serialise())))


def saved_by_transformers(folder, name, dtype=torch.float32, config=None):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    network = kind(kind.config_class(**config or FAMILIES[name], id2label={0: "z", 1: "a", 2: "m"})).eval()
    for parameter in network.parameters():
        parameter.detach().normal_(std=0.4)
    network.to(dtype).save_pretrained(folder)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return network.float(), processor(PHOTO, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_a_transformers_classifier_gives_its_own_logits_and_is_written_back_unchanged(tmp_path, name):
    network, inputs = saved_by_transformers(tmp_path, name, torch.float16 if "Teacher" in name else torch.float32)
    spec = ModelSpec(name=f"local-dir:{tmp_path}")
    found = spec.trained(download=False)
    assert found.labels == ["z", "a", "m"]
    torch.testing.assert_close(logits_of(found), network(inputs).logits, atol=1e-4, rtol=1e-4)
    files = repacked(found)
    assert files.keys() == {path.name for path in tmp_path.iterdir()}
    assert files["config.json"] == (tmp_path / "config.json").read_bytes()
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(safetensors.torch.load(files["model.safetensors"]), stored, atol=0, rtol=0)

    model, images = found.factory.build().eval(), torch.tensor(found.transform(PHOTO))[None] / 255
    features, scores = outputs_and_patch_scores(model, images, features=True)
    assert scores.shape == (1, 16) == (1, checked_patch_grid(spec.meta_model()).patches)
    if "Teacher" not in name:
        torch.testing.assert_close(model.network.classifier(features), model(images))
    network.set_attn_implementation("eager")
    if "Swin" in name:
        torch.testing.assert_close(scores, received_by_cells(network, inputs), atol=1e-5, rtol=0)
    else:
        attention = network(inputs, output_attentions=True).attentions[-1]
        torch.testing.assert_close(scores, attention[:, :, 0, -16:].mean(dim=1), atol=1e-5, rtol=0)


OTHERS = {
    "ResNetForImageClassification": {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]},
    "ConvNextV2ForImageClassification": {"num_stages": 2, "hidden_sizes": [4, 8], "depths": [1, 1]},
    "BeitForImageClassification": VIT | {"intermediate_size": 16},
}


@pytest.mark.parametrize("name", OTHERS)
@torch.no_grad()
def test_any_other_transformers_classifier_does_too(tmp_path, name):
    network, inputs = saved_by_transformers(tmp_path, name, config=OTHERS[name])
    found = ModelSpec(name=f"local-dir:{tmp_path}").trained(download=False)
    torch.testing.assert_close(logits_of(found), network(inputs).logits, atol=1e-4, rtol=1e-4)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(safetensors.torch.load(repacked(found)["model.safetensors"]), stored, atol=0, rtol=0)
    features = found.factory.build().eval().features(torch.tensor(found.transform(PHOTO))[None] / 255)
    torch.testing.assert_close(network.classifier(features), logits_of(found))


def received_by_cells(network, inputs):
    """The last block, shifted and padded, is made to pass on each cell's identity in place of its value."""
    block = network.swin.encoder.layers[-1].blocks[-1]
    maps = []
    with block.attention.register_forward_hook(lambda layer, given, made: maps.append(made[1].mean(dim=1))):
        network(inputs)
    block.layernorm_before, block.mlp = torch.nn.Identity(), torch.nn.Threshold(1e9, 0)
    block.attention.forward = lambda identities, *_, **__: (maps[0] @ identities, None)
    return (block(torch.eye(16)[None], (4, 4))[0] - torch.eye(16)).mean(dim=1)


def test_a_transformers_backbone_starts_a_one_shot_sweep_but_has_nothing_to_forget(tmp_path):
    saved_by_transformers(tmp_path / "backbone", "Dinov2Model", config=VIT)
    name = f"local-dir:{tmp_path}/backbone"
    with pytest.raises(BadValue, match="backbone without a trained head"):
        ModelSpec(name=name).trained(download=False)
    sweep = tiny_sweep(
        tmp_path, f"scenario.model={{name: '{name}', input_size: 8}}", "methods.ft=null", "search.trials=1"
    )
    session, _ = run_here(sweep)
    (scenario,) = session.scheduler.context.scenarios.values()
    best, test = tmp_path / "tiny/best/lethevit", scenario.dataset.test
    images = [Image.fromarray(pixels[0]).convert("RGB") for pixels in test.pixels]
    inputs = transformers.AutoImageProcessor.from_pretrained(best)(images, return_tensors="pt")
    guesses = transformers.AutoModelForImageClassification.from_pretrained(best)(**inputs).logits.argmax(dim=1)
    final = session.scheduler.results.winner(scenario.key, "lethevit").in_phase("final")[0]
    assert (guesses.numpy() == test.labels).sum() == final.metrics["test_acc"]


def test_a_timm_folder_is_fed_as_timm_feeds_it(tmp_path):
    factory = ModelSpec(name="vit_tiny_patch16_224", args=TINY_VIT | {"in_chans": 3}).factory(3, download=False)
    files = factory.export(factory.build().serialise(), ["z", "a", "m"])
    config = json.loads(files["config.json"])
    config["pretrained_cfg"] |= {"crop_pct": 0.7, "crop_mode": "center", "interpolation": "bicubic", "mean": [0.1] * 3}
    name = f"local-dir:{written(tmp_path, files | {'config.json': json.dumps(config).encode(), 'old.bin': b''})}"
    found, theirs = ModelSpec(name=name).trained(download=False), timm.create_model(name, pretrained=True).eval()
    inputs = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(PHOTO)
    torch.testing.assert_close(logits_of(found), theirs(inputs[None]))
    assert (found.labels, repacked(found).keys()) == (["z", "a", "m"], {"config.json", "model.safetensors"})


def test_a_hub_name_is_found_in_the_cache_and_is_otherwise_left_for_the_sweep_to_fetch(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    spec, repository = ModelSpec(name="hf-hub:someone/tiny"), tmp_path / "models--someone--tiny"
    with pytest.raises(NotDownloadedYet, match="will fetch someone/tiny"):
        spec.trained(download=False)
    saved_by_transformers(repository / "snapshots" / ("0" * 40), "ViTForImageClassification")
    written(repository / "refs", {"main": b"0" * 40})
    assert spec.trained(download=False).labels == ["z", "a", "m"]


def with_checkpoint(path):
    return ModelSpec(name="vit_tiny_patch16_224", args=TINY_VIT, checkpoint=str(path))


@pytest.mark.parametrize(("prefix", "wrapper"), [("", None), ("module.", "state_dict"), ("module._orig_mod.", "model")])
def test_a_checkpoint_keeps_its_name_prefix_and_wrapper_but_not_the_optimizer(tmp_path, prefix, wrapper):
    model = build_model(classes=7)
    state = {prefix + name: value for name, value in model.network.state_dict().items()}
    rest = {"optimizer": {"moment": torch.ones(1)}, "args": argparse.Namespace(lr=1)}
    torch.save({wrapper: state} | rest if wrapper else state, tmp_path / "last.pth.tar")
    found = with_checkpoint(tmp_path / "last.pth.tar").trained(download=False)
    assert (found.factory.classes, found.labels) == (7, None)
    back = torch.load(io.BytesIO(repacked(found)["last.pth.tar"]))
    torch.testing.assert_close(back, {wrapper: state} if wrapper else state, atol=0, rtol=0)
    start = with_checkpoint(tmp_path / "last.pth.tar").factory(3, download=False).build()
    assert torch.equal(start.network.pos_embed, model.network.pos_embed)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state, folder: MakesFolder(f"{folder}/made"), "opening it could run code"),
        (lambda state, folder: state | {"x": MakesFolder(f"{folder}/made")}, "opening it could run code"),
        (lambda state, folder: {k: v for k, v in state.items() if k != "norm.bias"}, "they lack norm.bias"),
        (lambda state, folder: state | {"extra": torch.ones(1)}, "a spare 'extra'"),
        (lambda state, folder: state | {"pos_embed": torch.ones(1, 9, 16)}, r"pos_embed is \[1, 9, 16\], not"),
        (lambda state, folder: list(state.values()), "holds no state dict"),
    ],
)
def test_a_checkpoint_is_loaded_strictly_and_never_runs_code(tmp_path, change, cause):
    torch.save(change(dict(build_model().network.state_dict()), tmp_path), tmp_path / "w.pt")
    with pytest.raises(BadValue, match=f"checkpoint: .*{cause}"):
        with_checkpoint(tmp_path / "w.pt").trained(download=False)
    assert not (tmp_path / "made").exists()
