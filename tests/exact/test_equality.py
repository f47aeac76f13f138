"""An exact model equals the one that is fitted afresh on its present images, whatever came before."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from exact_models import LABELS, NAMES, files_of, fitted, in_plain_timm, path_of, write_images
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from lethe_ray import SweepError
from lethe_ray.exact.private import RowLayout
from lethe_ray.exact.sums import BLOCK, LARGEST_CODE, Sums

BATCHES = st.sets(st.integers(2, 40), min_size=1, max_size=25)
"""The rows 0 and 1 always stay, so that there are two classes. The other two classes can come and go."""


@settings(max_examples=10)
@given(BATCHES, st.lists(BATCHES, min_size=1, max_size=4), st.booleans())
def test_after_any_additions_and_deletions_the_model_is_that_of_a_fresh_fit(first, batches, keep_features):
    with tempfile.TemporaryDirectory() as scratch:
        root, present = Path(scratch), first | {0, 1}
        model = fitted(root, present, keep_features=keep_features)
        for number, batch in enumerate(batches):
            if gone := batch & present:
                model.unlearn(map(path_of, gone), write_images(root / f"gone{number}", gone), quiet=True)
            if new := batch - present:
                model.add(write_images(root / f"new{number}", new), readmit=True, quiet=True)
            present ^= batch
        fresh = fitted(root, present, "fresh")
        assert files_of(model.folder / "model") == files_of(fresh.folder / "model")
        for name in ("private/sums.safetensors", "retained.sha256"):
            assert (model.folder / name).read_bytes() == (fresh.folder / name).read_bytes()


@given(st.integers(0, 10**6), st.lists(st.sets(st.integers(0, 29)), max_size=12))
def test_sums_forget_their_history_bit_for_bit(seed, batches):
    codes = np.random.RandomState(seed).randint(-LARGEST_CODE, LARGEST_CODE + 1, (30, 5), np.int32)
    sums, present = Sums.empty(5), set()
    for batch in batches:
        for rows, sign in ((sorted(batch & present), -1), (sorted(batch - present), 1)):
            sums.add(codes[rows], [f"c{row % 7}" for row in rows], sign)
        present ^= batch
    kept = codes[sorted(present)].astype(object)
    assert sums.gram.tolist() == (kept.T @ kept).tolist()
    assert {name: one[-1] for name, one in sums.by_class.items()} == {
        f"c{row % 7}": sum(other % 7 == row % 7 for other in present) for row in present
    }


def test_a_whole_block_of_the_largest_codes_is_summed_without_error():
    codes = np.full((BLOCK, 2), LARGEST_CODE - 1, np.int32)
    codes[0, 0] = 2
    (sums := Sums.empty(2)).add(codes, ["a"] * BLOCK)
    assert sums.gram[0, 1] == (BLOCK - 1) * (LARGEST_CODE - 1) ** 2 + 2 * (LARGEST_CODE - 1)


@given(st.integers(0, 10**6), st.booleans())
def test_codes_are_recovered_from_near_ones_and_never_from_far_ones(seed, keeps_features):
    draw, layout = np.random.RandomState(seed), RowLayout(6, keeps_features)
    codes = draw.randint(-LARGEST_CODE, LARGEST_CODE, (4, 6), np.int32)
    computed = codes + draw.randint(-127, 128, codes.shape, np.int32)
    computed[3, 2] = codes[3, 2] + draw.choice([-1, 1]) * draw.randint(129, 9999)
    recovered, same = layout.recover(layout.pack(codes), computed)
    assert (recovered[:3].tolist(), same.tolist()) == (codes[:3].tolist(), [True, True, True, False])


def test_plain_timm_gives_the_logits_of_a_ridge_on_its_own_features_across_blocks(tmp_path, monkeypatch):
    for module in ("backbone", "private", "learning", "forgetting"):
        monkeypatch.setattr(f"lethe_ray.exact.{module}.BLOCK", 256)
    model = fitted(tmp_path, range(700)).unlearn(map(path_of, range(0, 600, 2)), quiet=True)
    rows = [*range(1, 600, 2), *range(600, 700)]
    assert model.classes == ["<b>dog", "cat2", "cat10", "Émile"]
    targets = np.eye(4)[[model.classes.index(NAMES[label]) for label in LABELS[rows]]]
    ridge = Ridge(model.receipt["exact"]["ridge"]).fit(in_plain_timm(model.folder, rows, features=True), targets)
    expected = 6 * ridge.predict(in_plain_timm(model.folder, range(50), features=True))
    assert in_plain_timm(model.folder, range(50)) == pytest.approx(expected, abs=0.03)
    assert (expected.argmax(1) == [model.classes.index(NAMES[label]) for label in LABELS[:50]]).mean() > 0.8


@pytest.mark.parametrize("keep_features", [True, False])
def test_another_device_subtracts_the_very_features_that_were_added(tmp_path, another_device, keep_features):
    model, fresh = fitted(tmp_path, range(40), keep_features=keep_features), fitted(tmp_path, range(9, 40), "fresh")
    another_device(1e-3)
    assert files_of(fitted(tmp_path, range(9, 40), "there").folder / "model") != files_of(fresh.folder / "model")
    model.unlearn(map(path_of, range(9)), tmp_path / "out_images", quiet=True)
    assert files_of(model.folder / "model") == files_of(fresh.folder / "model")


def test_features_that_are_too_far_off_are_refused_and_nothing_changes(tmp_path, another_device):
    model = fitted(tmp_path, range(20), keep_features=False)
    before = files_of(model.folder)
    another_device(0.1)
    with pytest.raises(SweepError, match=r"nothing is deleted: these files give other features here.*/3.png"):
        model.unlearn([path_of(3)], tmp_path / "out_images", quiet=True)
    assert files_of(model.folder) == before


def test_the_last_images_of_a_class_take_its_name_and_output_with_them(tmp_path):
    model = fitted(tmp_path, range(40)).unlearn(["train/Émile"], quiet=True)
    assert (model.classes, model.receipt["whole_classes"]) == (["<b>dog", "cat2", "cat10"], ["Émile"])
    assert model.load()(torch.zeros(1, 3, 8, 8)).shape == (1, 3)
    assert not any(
        b"mile" in content for part in ("model", "private") for content in files_of(model.folder / part).values()
    )
