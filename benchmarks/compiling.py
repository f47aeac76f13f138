"""Times DeiT-T at 224 px on a GPU in each precision, and finds after how many steps compiling has paid for itself.

    python benchmarks/compiling.py

It needs no Ray and no data.
"""

import os
import tempfile
import time

import torch

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.self_test import self_test
from lethe_ray.training.speed import SpeedSettings

GPU, BATCH_SIZE, STEPS = torch.device("cuda"), 128, 40
COUNT = STEPS * BATCH_SIZE + 50
"""As in most data sets, the last batch is smaller, which takes a second compilation."""


def main() -> None:
    factory = ModelSpec(name="deit_tiny_patch16_224").factory(100, download=False)
    pixels = torch.randint(256, (COUNT, 3, 32, 32), dtype=torch.uint8).numpy()
    images = ImageSet.on(GPU, Images(pixels, torch.arange(COUNT).numpy() % 100, list(range(COUNT))))
    began = time.perf_counter()
    self_test(model := factory.build(), factory.input_shape, GPU, SpeedSettings())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; self-test {time.perf_counter() - began:.1f} s")

    def epoch(speed: SpeedSettings) -> tuple[float, float]:
        """The seconds on the method's clock, and those in all."""
        began, context = time.perf_counter(), Context(0, WorkerRuntime(GPU, speed=speed), augment=True)
        fit_images(model, images, Recipe(epochs=1, batch_size=BATCH_SIZE), context)
        return context.seconds, time.perf_counter() - began

    steady = {}
    for speed in (
        SpeedSettings("fp32", False),
        SpeedSettings("fp16", False),
        SpeedSettings("bf16", False),
        SpeedSettings("bf16", True),
    ):
        first, *later = (epoch(speed) for _ in range(4))
        steady[speed] = min(seconds for seconds, _ in later)
        print(f"{speed}: {COUNT / steady[speed]:,.0f} images a second")
    compiling = first[1] - later[-1][1]
    saved = (steady[SpeedSettings("bf16", False)] - steady[SpeedSettings("bf16", True)]) / STEPS
    print(f"Compiling takes {compiling:.0f} s and saves {1000 * saved:.1f} ms a step: {compiling / saved:,.0f} steps")
    predict(model, images)
    began = time.perf_counter()
    predict(model, images)
    print(f"Measuring, in fp32: {COUNT / (time.perf_counter() - began):,.0f} images a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:  # so that no earlier run's compiled code is found
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = empty
        main()
