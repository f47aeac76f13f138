import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import random_images

from lethe_ray.data.arrays import stratified_rows
from lethe_ray.data.images import crop_and_flip, to_input


@pytest.mark.parametrize("size", [(40, 56), (8, 8), (20, 28)])
def test_resizing_a_batch_is_pils_bilinear_resize(size):
    pixels = random_images(2, shape=(3, 20, 28)).pixels
    ours = to_input(pixels, (3, *size)) * 255
    for image, resized in zip(pixels, ours, strict=True):
        expected = Image.fromarray(image.permute(1, 2, 0).numpy()).resize(size[::-1], Image.Resampling.BILINEAR)
        assert resized.permute(1, 2, 0).numpy() == pytest.approx(np.asarray(expected, float), abs=1.001)


def test_grey_is_repeated_to_the_models_channels():
    pixels = random_images(2).pixels
    assert torch.equal(to_input(pixels, (3, 8, 8)), pixels.repeat(1, 3, 1, 1) / 255)


def test_each_image_gets_one_of_the_162_crops_and_all_of_them_occur():
    image = random_images(1, shape=(3, 10, 12)).pixels
    padded = F.pad(image[0], (4, 4, 4, 4))
    crops = [padded[:, top : top + 10, left : left + 12] for top in range(9) for left in range(9)]
    possible = {crop.numpy().tobytes() for plain in crops for crop in (plain, plain.flip(2))}
    drawn = crop_and_flip(image.expand(3000, -1, -1, -1), torch.Generator().manual_seed(0))
    assert len(possible) == 162
    assert {one.numpy().tobytes() for one in drawn} == possible


def test_subsets_share_the_uint8_pool_and_keep_the_last_batch():
    images = random_images(10)
    parts = images[np.array([9, 2, 4, 6, 1])].batches(2)
    assert [part.rows.tolist() for part in parts] == [[9, 2], [4, 6], [1]]
    assert all(part.pool is images.pool for part in parts)
    assert images.pool.dtype == torch.uint8


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80), st.floats(0, 1), st.integers(0, 99))
def test_a_stratified_draw_keeps_each_class_near_its_share(labels, share, seed):
    labels = np.array(labels)
    count = round(share * len(labels))
    rows = stratified_rows(labels, count, seed)
    assert len(set(rows)) == count
    expected = np.bincount(labels, minlength=5) * count / len(labels)
    assert np.bincount(labels[rows], minlength=5) == pytest.approx(expected, abs=2)
