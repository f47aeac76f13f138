"""Which precision a sweep trains in, and that no table mixes two. bf16 is emulated where the CPU lacks it."""

import json
import shutil

import pytest
import torch
from support import continual_sweep, run_here, session_of, tiny_sweep

from lethe_ray import load_results
from lethe_ray.models.spec import ModelSpec
from lethe_ray.report.preview import preview
from lethe_ray.training.precision import gains_from_bf16, tf32
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.tuning import precision
from lethe_ray.tuning.reopen import LoadedScenario, Reopened
from lethe_ray.tuning.results import open_sweep

WIDE = "scenario.model.args.embed_dim=128", "scenario.model.args.mlp_ratio=4", "scenario.training.lr=0.001"
SHORT = "scenario.training.epochs=1", "methods={ft: {epochs: 1}}", "seeds.final=[]"


@pytest.fixture(autouse=True)
def _a_cpu_with_bf16(monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)


def wide(storage, *changes):
    return tiny_sweep(storage, *WIDE, *SHORT, *changes)


def start(sweep, *, on_this_cpu=True):
    """The precision of each scenario, the jobs left, and what is printed."""
    session = session_of(sweep, on_this_cpu=on_this_cpu)
    said = preview(session)
    backlog = session.scheduler.backlog()
    return [entry.precision for entry in session.manifest.scenarios], backlog.references + backlog.runs, "".join(said)


def precisions_in_the_table(folder):
    runs = (json.loads((folder / f"records/{run}.json").read_text()) for run in load_results(folder).trials.record)
    return {run["environment"].get("precision", "fp32") for run in runs}


def as_in_format_1(folder):
    """Removes what a manifest may lack."""
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["resources"], manifest["scenarios"][0]["precision"]
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    storage = tmp_path_factory.mktemp("plain")
    run_here(wide(storage))
    as_in_format_1(storage / "tiny")
    return storage


@pytest.mark.parametrize(
    ("name", "args", "gains"),
    [
        ("deit_tiny_patch16_224", {}, True),
        ("swin_tiny_patch4_window7_224", {}, True),
        ("resnet18", {}, True),
        ("vit_tiny_patch16_224", {"img_size": 32, "patch_size": 8, "embed_dim": 64, "num_heads": 4}, False),
        ("mobilenetv3_large_100", {}, False),
    ],
)
def test_wide_models_gain_from_bf16_and_narrow_or_depthwise_ones_do_not(name, args, gains):
    assert gains_from_bf16(ModelSpec(name=name, args=args).meta_model()) == gains


def test_auto_takes_bf16_only_for_a_model_that_gains_on_a_cpu_that_is_known_to_have_it(tmp_path, monkeypatch):
    chosen, _, said = start(wide(tmp_path))
    assert (chosen, "auto trains in bf16, which this CPU supports" in said) == (["bf16"], True)
    assert start(wide(tmp_path), on_this_cpu=False)[0] == start(tiny_sweep(tmp_path))[0] == [None]
    assert start(wide(tmp_path, "matrix={scenario.model.args.embed_dim: [16, 128]}"))[0] == [None, "bf16"]
    assert start(continual_sweep(tmp_path, "resources.precision=bf16"))[0] == ["fp32"]
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: False)
    assert start(wide(tmp_path))[0] == [None]


def test_a_sweep_that_began_in_bf16_stays_in_it_anywhere_and_so_do_its_repeat_and_its_audit(tmp_path):
    run_here(wide(tmp_path), on_this_cpu=True, stop_after=1)
    chosen, left, said = start(wide(tmp_path), on_this_cpu=False)
    assert (chosen, left, "in which this sweep began" in said) == (["bf16"], 3, True)
    session, _ = run_here(wide(tmp_path))
    assert precisions_in_the_table(tmp_path / "tiny") == {"bf16"}

    repeat = tmp_path / "tiny/best/ft/sweep.yaml"
    assert start(repeat, on_this_cpu=False)[:2] == (["bf16"], 1)
    opened = Reopened(*open_sweep(tmp_path / "tiny"), session.manifest.scenarios[0], WorkerRuntime())
    loaded = LoadedScenario.of(opened, ["ft"])
    assert (loaded.scenario.precision, list(loaded.winners)) == ("bf16", ["ft"])


def test_a_stored_fp32_sweep_resumes_with_nothing_redone_and_grows_in_fp32(plain):
    chosen, left, said = start(wide(plain))
    assert (chosen, left, "stays in fp32" in said) == ([None], 0, True)
    assert start(wide(plain, "matrix={scenario.training.seed: [0, 5]}"))[0] == [None, None]
    assert start(wide(plain, "name=shares_its_references"))[:2] == ([None], 1)
    assert "precision: fp32" in (plain / "tiny/best/ft/sweep.yaml").read_text()


def test_asking_for_another_precision_trains_everything_anew_and_loses_nothing(plain, tmp_path):
    storage = shutil.copytree(plain, tmp_path / "runs")
    before = {path: path.read_bytes() for path in (*storage.glob("tiny/records/*"), *storage.glob("references/*/*.*"))}
    assert "last ran in another precision" in start(wide(storage, "resources.precision=bf16"))[2]
    assert "precision" not in start(wide(storage, "resources.precision=fp32"))[2].replace(str(storage), "")
    _, jobs = run_here(wide(storage, "resources.precision=bf16"))
    assert sum(job.title.startswith("training") for job in jobs) == 3
    assert precisions_in_the_table(storage / "tiny") == {"bf16"}
    assert "<dt>precision</dt><dd>bf16 " in (storage / "tiny/report.html").read_text()
    assert len({path.read_bytes() for path in storage.glob("references/*/model.safetensors")}) == 6
    assert {path: path.read_bytes() for path in before} == before
    assert start(wide(storage))[:2] == ([None], 0)


@pytest.mark.parametrize("finished", [True, False])
def test_a_stored_sweep_that_asked_for_bf16_under_the_plain_keys_keeps_them(plain, tmp_path, finished):
    storage = shutil.copytree(plain, tmp_path / "runs")
    for path in storage.glob("tiny/records/*"):
        record = json.loads(path.read_text())
        record["environment"]["precision"] = "bf16"
        path.write_text(json.dumps(record)) if finished else path.unlink()
    assert start(wide(storage, "resources.precision=bf16"))[:2] == ([None], 0 if finished else 1)
    assert start(wide(storage, "resources.precision=fp32"))[0] == ["fp32" if finished else None]


def test_tf32_is_switched_for_products_and_convolutions_together_and_then_restored():
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    usual = switches()
    with tf32(allowed=True):
        with tf32(allowed=False):
            assert switches() == (False, False)
        assert switches() == (True, True)
    assert switches() == usual
