from collections import Counter

import pytest
import torch
from support import random_images

from lethe_ray.training.neediest import Neediest


def test_every_image_comes_once_then_wrong_ones_come_more_often_and_equal_ones_take_turns():
    images = random_images(46)
    stream = Neediest([(images[:40], 4), (images[40:], 2)], 300, torch.optim.SGD([torch.zeros(1)]), (1, 8, 8), False)
    first, second = [], []
    for batch in stream.epoch(torch.Generator().manual_seed(0)):
        torch.testing.assert_close(batch.images, images[batch.rows].inputs((1, 8, 8)).images)
        stream.report(batch, torch.where(batch.rows == 7, 0.2, 0))
        first += batch.rows[:4].tolist()
        second += batch.rows[4:].tolist()
    assert sorted(first[:40]) == list(range(40))
    counts = Counter(first)
    assert counts[7] / counts[8] == pytest.approx(0.25 / 0.05, rel=0.3)
    assert Counter(second) == dict.fromkeys(range(40, 46), 100)
