import json
import math

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from support import TINY_VIT, continual_sweep, load_export, run_here, scenario_of, session_of

from lethe_ray import load_results
from lethe_ray.scenarios.continual.supcon import contrastive_loss, flip_and_turn
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime

SMALL = json.dumps(TINY_VIT | {"embed_dim": 32})
SUPCON = (
    f"scenario.encoder={{name: supcon, args: {SMALL}, "
    "training: {backbone: vit_tiny_patch16_224, epochs: 25, batch_size: 32, lr: 0.003, temperature: 0.2}}"
)


def test_the_contrastive_loss_by_hand():
    projections, labels = torch.tensor([[2.0, 0], [0, 3], [-1, 0]]), torch.tensor([5, 5, 1])
    e = math.exp(2)
    rows = [math.log(e + 1 + 1 / e) - 1, math.log(e + 2) - 1, math.log(e + 1 + 1 / e) - 2]
    assert contrastive_loss(projections, labels, temperature=0.5).item() == pytest.approx(sum(rows) / 3)


def test_augmentation_mirrors_half_and_turns_by_up_to_7_2_degrees():
    torch.manual_seed(0)
    ramp = torch.arange(31.0).expand(500, 1, 21, 31)
    turned = flip_and_turn(ramp)[:, 0]
    across, down = turned[:, 10, 16] - turned[:, 10, 15], turned[:, 11, 15] - turned[:, 10, 15]
    torch.testing.assert_close(across.square() + down.square(), torch.ones(500), atol=1e-3, rtol=0)
    assert (across < 0).float().mean().item() == pytest.approx(0.5, abs=0.07)
    assert down.asin().rad2deg().abs().max().item() == pytest.approx(7.2, abs=0.1)


def test_features_are_encoded_once_before_all_else_from_images_that_no_task_gets(tmp_path):
    both = "matrix={scenario.tasks: [[{learn: [0, 1, 2]}, {suppress: [1]}], [{learn: [3, 4, 5]}, {suppress: [4]}]]}"
    sweep = continual_sweep(tmp_path, SUPCON, "scenario.tasks=null", both, "scenario.model={name: dnn1}")
    assert str(session_of(sweep).scheduler.backlog()) == "5 reference models and 4 runs"
    session, jobs = run_here(sweep, slots=3)
    assert [job.title for job in jobs].count("training features") == 1
    assert jobs[0].title == "training features"
    for scenario in session.scheduler.context.scenarios.values():
        parts = scenario.partition.validation, scenario.partition.encoder, scenario.partition.tasks
        assert [len(part) for part in parts] == [60, 270, 270]
        assert sorted(np.concatenate(parts)) == list(range(600))
    split = json.loads(sorted(tmp_path.glob("tiny/best/*/er/split.json"))[0].read_text())
    train = scenario.dataset.train
    ones = {row for row, label in zip(train.ids, train.labels, strict=True) if label == 1}
    assert (set(split["forget"]), len(split["encoder"])) == (ones - set(split["validation"]), 270)
    summary = load_results(tmp_path / "tiny").summary.query("method == 'er'")
    assert summary.retention.min() > 0.8
    assert summary.suppressed_acc.max() < 0.05
    _, later = run_here(continual_sweep(tmp_path, SUPCON, "name=other", "seeds.final=[]"))
    assert "training features" not in [job.title for job in later]


def test_a_pretrained_encoder_gives_its_own_features_and_is_exported(tmp_path):
    torch.manual_seed(0)
    folder, pretrained = tmp_path / "encoder", timm.create_model("vit_tiny_patch16_224", num_classes=7, **TINY_VIT)
    folder.mkdir()
    safetensors.torch.save_file(pretrained.state_dict(), folder / "model.safetensors")
    own = {"input_size": [1, 8, 8], "mean": [0.4], "std": [0.2], "num_classes": 7}
    config = {"architecture": "vit_tiny_patch16_224", "num_classes": 7, "model_args": TINY_VIT, "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    sweep = continual_sweep(tmp_path, f"scenario.encoder={{name: 'local-dir:{folder}'}}")
    session, _ = run_here(sweep)
    scenario, cpu = scenario_of(sweep), torch.device("cpu")
    with torch.no_grad():
        images = (torch.tensor(scenario.dataset.train.pixels[scenario.partition.tasks]) / 255 - 0.4) / 0.2
        raw = pretrained.eval().forward_head(pretrained.forward_features(images), pre_logits=True)
    found = scenario.inputs.take(
        "train", scenario.partition.tasks, ReferenceCache(session.plan.storage), WorkerRuntime(cpu)
    ).images
    torch.testing.assert_close(found, (raw - raw.min()) / (raw.max() - raw.min()), atol=1e-3, rtol=0)

    best = tmp_path / "tiny/best/er"
    model, config = load_export(best)
    encoder = timm.create_model(f"local-dir:{best}/encoder", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(encoder))
    test, (low, high) = scenario.dataset.test, config["input_range"]
    kept = np.isin(test.labels, config["retained_classes"])
    features = encoder(torch.stack([transform(Image.fromarray(image[0])) for image in test.pixels[kept]]))
    accuracy = (model(((features - low) / (high - low)).clamp(0, 1)).argmax(1).numpy() == test.labels[kept]).mean()
    assert accuracy == pytest.approx(load_results(tmp_path / "tiny").summary.retention.iloc[-1], abs=0.02)
