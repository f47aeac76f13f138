"""The sweep files that ship."""

import re
from pathlib import Path

import pytest
from support import plan_of

from lethe_ray.cli import main

SWEEPS = Path(__file__).parents[1] / "sweeps"
PLANS = {
    "quickstart": "9 reference models and 50 runs",
    "fashion": "up to 26 runs",
    "baselines": "up to 150 runs",
    "ablations": "up to 77 runs",
    "deit": "up to 333 runs",
    "deit_cpu": "up to 36 runs",
    "leaderboard": "up to 386 runs",
    "leaderboard_deit": "up to 46 runs",
    "leaderboard_resnet": "up to 18 runs",
    "rts_quickstart": "4 reference models and 37 runs",
    "rts": "up to 528 runs",
    "rts_short": "up to 136 runs",
    "rts_budget": "up to 37 runs",
    "rts_latent": "up to 24 runs",
    "exact_features": "up to 16 runs",
    "neggrad": "9 reference models and 22 runs",
    "gdumb": "4 reference models and 12 runs",
}


@pytest.mark.parametrize("file", sorted(SWEEPS.rglob("*.yaml")), ids=lambda file: file.stem)
def test_every_one_passes_a_dry_run_with_the_plan_that_it_promises(tmp_path, capsys, file):
    assert main(["sweep", str(file), "--dry-run", "--storage", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(f"Sweep {file.stem}, in {tmp_path / file.stem}")
    if file.parent.name != "paper":
        assert PLANS[file.stem] in printed
        return
    heading = re.match(
        r"# Reproduces .*# The paper: .*# Cost: \d+ reference models and (\d+) runs", file.read_text(), re.S
    )
    assert f"up to {heading[1]} runs" in printed
    assert len({method_spec.budget for method_spec in plan_of(file).method_specs}) == 1


def test_every_table_of_the_lethevit_paper_has_a_file():
    numbers = {int(number) for file in (SWEEPS / "paper").iterdir() for number in re.findall(r"\d+", file.stem)}
    assert numbers == set(range(1, 18))
