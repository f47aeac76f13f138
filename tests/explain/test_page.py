import copy
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import build_model, continual_sweep, random_images, run_here, tiny_sweep

from lethe_ray import load_results
from lethe_ray.cli import main
from lethe_ray.explain import figures, probe
from lethe_ray.models.attention import outputs_and_patch_scores
from lethe_ray.training.runtime import WorkerRuntime

LABEL = "<i>$x^$/../up"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    storage = tmp_path_factory.mktemp("storage")
    sweep = tiny_sweep(storage, "scenario.model.args.patch_size=2", "scenario.training.epochs=20", "search.trials=1")
    sweep["methods"][LABEL] = sweep["methods"].pop("ft") | {"type": "ft"}
    session, _ = run_here(sweep)
    return storage / "tiny", session.scheduler.context


def test_the_probe_starts_from_the_sweeps_figures_and_masks_every_image(finished, capsys, monkeypatch):
    folder, context = finished
    monkeypatch.setattr(probe, "INFERENCE_BATCH", 32)
    assert main(["explain", str(folder)]) == 0
    assert "The paper's ratio 0.05 is left out: of 16 patches it selects none." in capsys.readouterr().out
    table = pd.read_csv(folder / "explain/probe.csv").set_index(["model", "fill", "patches"])
    assert table.loc["retrain"].index.tolist() == [("none", 0)] + [
        (f, n) for f in ("zero", "gaussian") for n in (1, 3, 4)
    ]
    summary, columns = load_results(folder).summary.set_index("method"), ["test_acc", "forget_acc", "mia"]
    (scenario,) = context.scenarios.values()
    for name in ("retrain", "original"):
        assert table.loc[(name, "none", 0), columns].tolist() == pytest.approx(summary.loc[name, columns].tolist())
        model = scenario.reference_model(name, 1, context.cache, WorkerRuntime()).eval()
        for part, images in scenario.parts(1, "test", WorkerRuntime()).items():
            if part != "retain":
                inputs = images.pixels / 255
                for image, scores in zip(inputs, outputs_and_patch_scores(model, inputs)[1], strict=True):
                    for row, column in (divmod(int(patch), 4) for patch in scores.argsort()[-3:]):
                        image[:, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = 0
                expected = 100 * (model(inputs).argmax(1) == images.labels).double().mean().item()
                assert table.loc[(name, "zero", 3), f"{part}_acc"] == pytest.approx(expected)
                assert expected < table.loc[(name, "none", 0), f"{part}_acc"]

    page = (folder / "explain/index.html").read_text()
    assert len(re.findall('src="data:image/png', page)) == 3
    assert {Image.open(folder / f"explain/{name}.png").format for name in ("masked", "attention", "tsne")} == {"PNG"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ratios", "0.05"], "0.05 of the model's 16 patches selects no patch. Use 0.0625 or more."),
        (["--ratios", "5"], "use a share above 0 and up to 1"),
        (["--ratios", "nan"], "use a share above 0 and up to 1"),
        (["--method", "lethvit"], "Did you mean 'lethevit'?"),
        (["--images", "0"], "use a number from 1 to 12"),
    ],
)
def test_bad_requests_are_exit_2(finished, capsys, arguments, cause):
    assert main(["explain", str(finished[0]), *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_missing_models_are_named(finished, tmp_path, capsys):
    shutil.copytree(finished[0], tmp_path / "tiny", ignore=shutil.ignore_patterns("weights"))
    assert main(["explain", str(tmp_path / "tiny")]) == 2
    assert "reference models of seed 1 are missing" in capsys.readouterr().err
    shutil.copytree(finished[0].parent / "references", tmp_path / "references")
    assert main(["explain", str(tmp_path / "tiny"), "--ratios", "0.5"]) == 0
    assert "&lt;i&gt;$x^$/../up is left out" in (tmp_path / "tiny/explain/index.html").read_text()


def test_a_model_without_patch_attention_gets_tsne_and_changed_data_is_refused(tmp_path, capsys):
    images = np.random.RandomState(0).randint(256, size=(60, 8, 8), dtype=np.uint8)
    arrays = {"x_train": images[:50], "y_train": np.arange(50) % 2, "x_test": images[50:], "y_test": np.arange(10) % 2}
    np.savez(tmp_path / "data.npz", **arrays)
    model = "{name: mixer_s16_224, args: {img_size: 16}}"
    changes = f"scenario.data={{npz: {tmp_path / 'data.npz'}}}", f"scenario.model={model}", "methods={ft: {epochs: 1}}"
    run_here(tiny_sweep(tmp_path, *changes, "scenario.training={epochs: 1}", "seeds.final=[]"))
    assert main(["explain", str(tmp_path / "tiny")]) == 0
    assert "Only t-SNE is shown, because the patches of mixer_s16_224" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "tiny/explain").iterdir()) == ["index.html", "tsne.pdf", "tsne.png"]
    np.savez(tmp_path / "data.npz", **arrays | {"x_test": images[:10]})
    assert main(["explain", str(tmp_path / "tiny")]) == 2
    assert "have changed since it ran" in capsys.readouterr().err


def test_a_continual_sweep_is_refused(tmp_path, capsys):
    run_here(continual_sweep(tmp_path), stop_after=0)
    assert main(["explain", str(tmp_path / "tiny")]) == 2
    assert "explain is for one-shot sweeps" in capsys.readouterr().err


def test_tsne_keeps_like_images_together_and_survives_a_collapsed_model():
    images, model = random_images(30), build_model()
    images.pool[:15] //= 8
    points = figures.embedding(model, images)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert ((nearest < 15) == (np.arange(30) < 15)).all()
    collapsed = copy.deepcopy(model)
    torch.nn.init.zeros_(collapsed.network.norm.weight)
    assert not figures.embedding(collapsed, images).any()


def test_tsne_shows_at_most_ten_classes_and_some_of_both_sets():
    images = random_images(400, classes=40)
    forget, retain = figures.tsne_sample(images[images.labels < 20], images[images.labels >= 20])
    assert [len(part.labels.unique()) for part in (forget, retain)] == [5, 5]
