"""The LetheViT paper's backbones with their published weights. `make test-pretrained` downloads and runs them."""

import os

import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.methods.one_shot.lethevit import LetheViT, contrastive_loss
from lethe_ray.methods.one_shot.masks import choose_patches, hide_patches
from lethe_ray.models.attention import outputs_and_patch_scores, patch_grid
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import predict

pytestmark = pytest.mark.skipif(not os.environ.get("LETHE_RAY_TEST_HUB"), reason="downloads: make test-pretrained")
BACKBONES = [f"{family}_{size}_patch16_224" for family in ("vit", "deit") for size in ("tiny", "small", "base")]
BACKBONES += [f"swin_{size}_patch4_window7_224" for size in ("tiny", "small")]
BUILDINGS = {442, 663, 698, 832}
"""ImageNet's bell cote, monastery, palace and stupa, any of which fits scikit-learn's photograph of a pagoda."""


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_loads_attends_takes_a_lethevit_step_and_is_exported(name, tmp_path):
    photos = [Image.fromarray(photo).resize((224, 224)) for photo in load_sample_images().images]
    pixels = torch.stack([torch.frombuffer(bytearray(one.tobytes()), dtype=torch.uint8) for one in photos])
    pixels = pixels.view(2, 224, 224, 3).permute(0, 3, 1, 2).contiguous()
    images = ImageSet.on(torch.device("cpu"), Images(pixels.numpy(), torch.tensor([698, 985]).numpy(), [0, 1]))
    factory = ModelSpec(name=name, pretrained=True).factory(1000, download=True)
    model, inputs = factory.build().eval(), images.inputs(factory.input_shape).images

    with torch.no_grad():
        published = timm.create_model(name, pretrained=True).eval()
        expected = published((inputs - model.mean) / model.std)
        negative, scores = outputs_and_patch_scores(model, inputs)
    assert (factory.mean, factory.std) == (published.pretrained_cfg["mean"], published.pretrained_cfg["std"])
    torch.testing.assert_close(predict(model, images), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(negative, expected, atol=1e-3, rtol=1e-3)
    assert BUILDINGS & set(expected[0].topk(3).indices.tolist())

    patches = 49 if name.startswith("swin") else 196
    assert (patch_grid(model).patches, scores.shape) == (patches, (2, patches))
    assert ((scores.sum(dim=1) <= 1.001) & (scores.amax(dim=1) > 1.5 * scores.mean(dim=1))).all()  # far from even
    masked = hide_patches(model, inputs, choose_patches(scores, patches // 20))
    with torch.no_grad():
        positive = model(masked)

    LetheViT(epochs=1, cl_epochs=1, lr=1e-5).unlearn(model, images, images, Context(0))
    after = predict(model, images)
    assert contrastive_loss(after, positive, negative, 0.07) < contrastive_loss(negative, positive, negative, 0.07)

    for file, content in factory.export(model.serialise(), list(map(str, range(1000)))).items():
        (tmp_path / file).write_bytes(content)
    exported = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(exported))
    with torch.no_grad():
        torch.testing.assert_close(exported(torch.stack(list(map(transform, photos)))), after, atol=1e-3, rtol=1e-3)
