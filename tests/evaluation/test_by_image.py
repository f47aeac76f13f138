import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lethe_ray.evaluation.by_image import BY_IMAGE
from lethe_ray.evaluation.linear_probe import probe_accuracy
from lethe_ray.evaluation.one_shot import ModelOutputs


def measured(own, retrain):
    """Each model is its margins on forget and on the held-out images."""
    logits = [
        {
            part: torch.tensor([[margin, 0.0] for margin in one])
            for part, one in zip(("forget", "test"), model, strict=True)
        }
        for model in (own, retrain)
    ]
    labels = {part: torch.zeros(len(values), dtype=torch.long) for part, values in logits[0].items()}
    return BY_IMAGE.compute(ModelOutputs(logits[0], labels, 0, 0, {}, {}, logits[1]))


def test_the_gap_of_percentiles_worked_by_hand():
    # The percentiles are 1 and 3/8, since a tie counts as half. Retrain's are 1/4 and 1/2.
    found = measured(([9, 2], [1, 2, 3, 4]), ([15, 25], [10, 20, 30, 40]))
    assert found == pytest.approx({"image_gap": 43.75, "image_shift": 31.25, "shuffle_gap": 28.125})


@given(*[st.lists(st.integers(-9, 9), min_size=1, max_size=8)] * 2, st.integers(1, 5), st.integers(-5, 5))
def test_a_temperature_or_a_bias_cannot_change_it(forget, unseen, scale, shift):
    changed = [[scale * margin + shift for margin in part] for part in (forget, unseen)]
    assert measured(changed, (forget, unseen))["image_gap"] == 0


def test_retrains_own_margins_on_the_wrong_images_score_as_chance_does():
    forget, unseen = np.random.RandomState(0).randn(2, 3000)
    found = measured((forget[::-1], unseen), (forget, unseen))
    assert [found["image_gap"], found["shuffle_gap"], found["image_shift"]] == pytest.approx([33.3, 33.3, 0], abs=1)


def test_a_probe_finds_a_rare_class_in_a_faint_feature_and_not_in_noise():
    labels = (np.arange(1000) % 10 == 0).astype(int)
    noise = np.random.RandomState(0).randn(1000, 3)
    faint, rare = noise + 0, np.flatnonzero(labels[500:]) + 500
    faint[:, 0] = 1e-4 * (noise[:, 0] + 12 * labels)
    found = [probe_accuracy(one[:500], labels[:500], one[rare], labels[rare]) for one in (faint, noise)]
    assert found == [100, pytest.approx(50, abs=20)]
