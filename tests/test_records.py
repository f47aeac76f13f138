"""Format version 1, written out. Users' storage holds these names and shapes, so the literals here never change."""

import json

from support import continual_sweep, scenario_of, session_of, tiny_sweep

from lethe_ray import load_results
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Record
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.tuning.jobs import record_id

SCENARIO, TRIAL, RUN = "603a7a85ccbd555db316", "b50b7b261c493daab630", "3625bf0e54a5de348b0e"
RECORD = {
    "format_version": 1,
    "id": RUN,
    "manifest": "first",
    "scenario": SCENARIO,
    "method": "ft",
    "type": "ft",
    "trial": TRIAL,
    "number": 0,
    "params": {"optimizer": "sgd", "lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005}
    | {"schedule": "constant", "epochs": 10, "batch_size": 128},
    "phase": "search",
    "seed": 0,
    "status": "ok",
    "metrics": {"avg_gap": 2.5, "test_acc": 80.0},
    "curves": {"loss/cross_entropy": [[1, 0.5]]},
    "error": None,
    "finished_at": 1798000000.0,
    "environment": {"device": "cpu", "threads": 1, "torch": "2.14.1"},
}
MANIFEST = {
    "format_version": 1,
    "id": "second",
    "name": "tiny",
    "scenarios": [{"label": "default", "key": SCENARIO, "settings": {"type": "one_shot"}}],
    "methods": [{"label": "ft", "type": "ft", "searched": {"lr": "0.001 to 0.1, log"}}],
    "metrics": {name: {"description": "", "headline": True, "cost": False} for name in ("avg_gap", "test_acc")},
    "yardsticks": {"untouched": "original", "target": "retrain", "noise": "retrain_again"},
    "objectives": {"avg_gap": "min"},
    "require": {"test_acc": {"min": 70.0, "max": None}},
    "seeds": {"search": [0], "final": []},
    "adopted": [RUN],
}


def test_content_keys_and_forget_sets_stay_as_released():
    scenario = scenario_of(tiny_sweep("unused"))
    assert scenario.key == SCENARIO
    assert [reference.key for reference in scenario.references(0)] == [
        "143854b11bc75f51419c",
        "b5e13005ccc5d521c815",
        "f1feb315f12642d77b62",
    ]
    assert scenario.partition.forget(0)[:5].tolist() == [7, 15, 20, 26, 30]
    assert record_id(SCENARIO, "ft", TRIAL, "search", 0) == RUN


def test_so_do_a_continual_scenarios():
    pixels = scenario_of(continual_sweep("unused"))
    encoded = scenario_of(continual_sweep("unused", "scenario.encoder={name: supcon, training: {backbone: resnet10t}}"))
    assert [[one.key, *(reference.key for reference in one.references(0))] for one in (pixels, encoded)] == [
        ["eb87281621091dc73a53", "fd9f0f8ae56e7ac5102f"],
        ["e83e9ca441494947fc37", "59cc245856c826d3a683", "ce324000e8f2fe102f95"],
    ]


def test_a_version_1_record_with_grids_opens_whole(tmp_path):
    grid = {"rows": ["0"], "columns": ["1 L[0]", "2 S[0]"], "values": [[0.5, 0.25]], "shaded": True}
    stored = RECORD | {"grids": {"accuracy": grid | {"marked": [[False, True]], "caption": "c"}}, "caveats": ["mind"]}
    Folder.at(tmp_path).write("run.json", json.dumps(stored).encode())
    assert stored.items() <= Record.load(Folder.at(tmp_path), "run.json").model_dump(mode="json").items()


def test_a_version_1_sweep_opens_whole_and_is_resumed(tmp_path):
    folder = Folder.at(tmp_path / "tiny")
    folder.write("manifest.json", json.dumps(MANIFEST).encode())
    folder.write(f"records/{RUN}.json", json.dumps(RECORD).encode())
    row = load_results(tmp_path / "tiny").summary.iloc[-1]
    assert (row.method, row.status, row.avg_gap, row["params/epochs"]) == ("ft", "ok", 2.5, 10)
    schedule = session_of(tiny_sweep(tmp_path, "methods={ft: {}}", "seeds.final=[]")).scheduler
    assert schedule.backlog().runs == 0
    assert RECORD.items() <= json.loads(schedule.records[RUN].model_dump_json()).items()


def test_a_version_1_reference_opens(tmp_path):
    folder = Folder.at(tmp_path / "references/key")
    checksum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    stored = {"format_version": 1, "inputs": {}, "seconds": 9.0, "curves": {}, "sha256": checksum, "diverged": None}
    folder.write("reference.json", json.dumps(stored).encode())
    folder.write("model.safetensors", b"abc")
    entry, weights = ReferenceCache(Folder.at(tmp_path)).load("key")
    assert (entry.seconds, weights) == (9.0, b"abc")
