"""What a method is told of its problem, including the paper's settings for that kind of data."""

from dataclasses import dataclass

from lethe_ray.models.spec import NetworkName


@dataclass(frozen=True)
class PaperDefaults:
    """The defaults that depend on the data (Replay-To-Suppress, section 5.1)."""

    name: str
    network: NetworkName
    epochs: int
    stored_per_class: int
    vae_widths: tuple[int, ...]
    vae_latent: int
    components: int
    sigma_reset: float


MNIST = PaperDefaults("mnist", "dnn1", 100, 50, (512, 256, 128), 25, 100, 0.5)
FASHION = PaperDefaults("fashion_mnist", "cnn1", 100, 50, (512, 256, 128), 50, 256, 0.5)
LATENT = PaperDefaults("latent", "dnn2", 200, 100, (1024, 512, 256), 100, 256, 0.25)


@dataclass(frozen=True)
class Setting:
    shape: tuple[int, ...]
    """Of one input: (channels, height, width), or the number of features."""
    classes: int
    paper: PaperDefaults
    network: NetworkName
    solver: NetworkName
    """The classifier of DGR and SA."""
