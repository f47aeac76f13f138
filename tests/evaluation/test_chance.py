import pytest
import torch
from support import random_images, run_here, tiny_sweep

from lethe_ray.evaluation.chance import accuracy_and_chance, near_chance_warnings


def logits_with(accuracy, labels, classes):
    """The wrong guesses name the next class."""
    right = torch.arange(len(labels)) < accuracy * len(labels)
    return torch.eye(classes)[torch.where(right, labels, (labels + 1) % classes)]


def test_chance_follows_the_guesses_and_the_labels():
    labels = torch.tensor([0, 0, 0, 1])
    assert accuracy_and_chance(torch.eye(2)[[0, 0, 0, 0]], labels) == (0.75, 0.75)
    assert accuracy_and_chance(torch.eye(2)[labels], labels) == (1, 10 / 16)


@pytest.mark.parametrize(
    ("classes", "retain", "test", "words"),
    [
        (10, 0.2, 0.2, "20.0% of its own training images right, and guessing would get 10.0%"),
        (10, 1.0, 0.14, "14.0% of held-out images"),
        (2, 0.9, 0.55, "55.0% of held-out images right, and guessing would get 50.0%"),
        (10, 0.4, 0.3, None),
        (100, 1.0, 0.1, None),  # it knows its images by heart, and there is much to forget
    ],
)
def test_the_warning_is_for_a_model_that_has_learned_next_to_nothing(classes, retain, test, words):
    images = random_images(1000, classes)
    logits = {part: logits_with(share, images.labels, classes) for part, share in (("retain", retain), ("test", test))}
    warnings = near_chance_warnings(logits, {"retain": images, "test": images}, "Mend it.")
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_a_sweep_warns_as_soon_as_it_knows_and_first_in_its_verdict(tmp_path, caplog):
    sweep = tiny_sweep(tmp_path, "scenario.training.lr=1e-7", "scenario.training.epochs=1", "methods={ft: {epochs: 1}}")
    _, jobs = run_here(sweep, stop_after=4)
    assert not any(job.title.startswith("ft") for job in jobs)
    assert [note.partition(": it")[0] for note in caplog.messages] == ["Warning: The Original is near chance"]
    run_here(sweep)
    assert (tmp_path / "tiny/report.html").read_text().count("The Original is near chance") == 1
