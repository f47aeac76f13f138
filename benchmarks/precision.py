"""Times training steps in fp32 and in bf16 on one thread of this CPU. The rule of `precision: auto` rests on it.

python benchmarks/precision.py
"""

from dataclasses import replace

import torch

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import ModelFactory
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.speed import SpeedSettings

BATCH_SIZE, REPEATS = 32, 3


def small_vit(width: int) -> dict[str, int]:
    return {"img_size": 32, "patch_size": 8, "embed_dim": width, "depth": 3, "num_heads": 4, "mlp_ratio": 2}


MODELS = {
    "ViT, width 64": ("vit_tiny_patch16_224", small_vit(64), 32, 32),
    "ViT, width 128": ("vit_tiny_patch16_224", small_vit(128), 32, 16),
    "ViT, width 192": ("vit_tiny_patch16_224", small_vit(192), 32, 8),
    "DeiT-T, 96 px": ("deit_tiny_patch16_224", {"img_size": 96}, 96, 5),
    "Swin-T, 96 px": ("swin_tiny_patch4_window7_224", {"img_size": 96}, 96, 1),
    "ResNet-18, 32 px": ("resnet18", {}, 32, 4),
    "ResNet-18, 96 px": ("resnet18", {}, 96, 1),
    "MobileNetV3, 96 px": ("mobilenetv3_large_100", {}, 96, 1),
    "EfficientNet-B0, 96 px": ("efficientnet_b0", {}, 96, 1),
    "ConvNeXt-Atto, 96 px": ("convnext_atto", {}, 96, 1),
}
"""The architecture, its arguments, the side of its input, and the steps to time."""


def images_a_second(factory: ModelFactory, precision: str, steps: int) -> float:
    count = steps * BATCH_SIZE
    pixels = torch.randint(256, (count, *factory.input_shape), dtype=torch.uint8).numpy()
    images = ImageSet.on(torch.device("cpu"), Images(pixels, torch.arange(count).numpy() % 10, list(range(count))))
    model, context = factory.build(), Context(0, WorkerRuntime(speed=SpeedSettings(precision)))
    fit_images(model, images, Recipe(optimizer="adamw", lr=1e-4, epochs=1, batch_size=BATCH_SIZE), context)
    return count / context.seconds


def main() -> None:
    torch.set_num_threads(1)
    for title, (name, args, side, steps) in MODELS.items():
        factory = replace(ModelSpec(name=name, args=args).factory(10, download=False), input_shape=(3, side, side))
        rates = [[images_a_second(factory, one, steps) for one in ("fp32", "bf16")] for _ in range(REPEATS)]
        full, half = map(max, zip(*rates, strict=True))
        print(f"{title:24} fp32 {full:7.1f}  bf16 {half:7.1f} images a second  {half / full:.2f}x", flush=True)


if __name__ == "__main__":
    main()
