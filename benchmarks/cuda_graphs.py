"""The time of one training step on a GPU, launched from Python and repeated as a CUDA graph.

python benchmarks/cuda_graphs.py
"""

import statistics
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lethe_ray.continual.methods.generative import elbo
from lethe_ray.continual.setting import MNIST
from lethe_ray.continual.stream import Mixture
from lethe_ray.data.images import Batch
from lethe_ray.models.cvae import ConditionalVAE
from lethe_ray.models.networks import build_network
from lethe_ray.training.context import Context, Host
from lethe_ray.training.loop import cross_entropy, fit
from lethe_ray.training.recipe import Recipe

SHAPE, STEPS = (1, 28, 28), 1000


class Launched(Mixture):
    uniform: ClassVar[bool] = False


def microseconds(model: nn.Module, loss: Callable[[Any, Batch], Tensor], stream: Mixture) -> float:
    """The median of three fits, after one to warm up. Each includes the recording of its graph."""
    times = []
    for _ in range(4):
        context = Context(0, Host(torch.device("cuda")))
        fit(model, stream, Recipe(optimizer="adam", lr=1e-4, epochs=1), context, loss=loss)
        times.append(context.seconds)
    return statistics.median(times[1:]) / STEPS * 1e6


def main() -> None:
    samples = Batch(torch.rand(6000, *SHAPE, device="cuda"), torch.randint(10, (6000,), device="cuda"))
    models: dict[str, tuple[nn.Module, Callable[[Any, Batch], Tensor]]] = {
        "dnn1": (build_network("dnn1", SHAPE, 10), cross_entropy),
        "cnn1": (build_network("cnn1", SHAPE, 10), cross_entropy),
        "vae": (ConditionalVAE(SHAPE, 10, MNIST.vae_widths, MNIST.vae_latent), elbo),
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Adam, batches of 128")
    for name, (model, loss) in models.items():
        plain, graph = (
            microseconds(model.cuda(), loss, kind(samples, 128, steps=STEPS)) for kind in (Launched, Mixture)
        )
        print(f"{name}: {plain:.0f} microseconds launched, {graph:.0f} as a graph")


if __name__ == "__main__":
    main()
