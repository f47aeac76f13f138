import pytest
import torch
from support import TINY_VIT

from lethe_ray.errors import BadValue
from lethe_ray.models.spec import ModelSpec


@pytest.fixture
def saved(tmp_path):
    """A three-class model in a timm folder."""
    factory = ModelSpec(name="deit_tiny_patch16_224", args=TINY_VIT, mean=0.3, std=0.2).factory(3, download=False)
    model = factory.build()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    (tmp_path / "config.json").write_bytes(factory.config(["a", "b", "c"]))
    (tmp_path / "model.safetensors").write_bytes(model.serialise())
    return f"local-dir:{tmp_path}", model.eval()


def test_a_timm_folder_brings_its_weights_shape_and_preprocessing(saved):
    name, model = saved
    images = torch.rand(2, 1, 8, 8)
    loaded = ModelSpec(name=name).factory(3, download=False).build().eval()
    assert torch.equal(loaded(images), model(images))


def test_other_classes_get_a_new_head_on_the_pretrained_body(saved):
    name, model = saved
    loaded = ModelSpec(name=name).factory(5, download=False).build()
    assert loaded.network.head.weight.shape == (5, 16)
    assert torch.equal(loaded.network.blocks[0].attn.qkv.weight, model.network.blocks[0].attn.qkv.weight)


@pytest.mark.parametrize("classes", [3, 5])
@pytest.mark.parametrize(
    ("args", "tensor"),
    [({"depth": 2}, "blocks.1"), ({"init_values": 1e-5}, "ls1.gamma"), ({"qkv_bias": False}, "qkv.bias")],
)
def test_weights_with_a_missing_or_a_spare_tensor_are_refused(saved, classes, args, tensor):
    with pytest.raises(BadValue, match=f"do not fit this model .*{tensor}"):
        ModelSpec(name=saved[0], args=args).factory(classes, download=False)


def test_the_key_follows_the_content_of_pretrained_weights(saved, tmp_path):
    name, model = saved
    spec = ModelSpec(name=name)
    first, again = (spec.factory(5, download=False).key() for _ in range(2))
    with torch.no_grad():
        model.network.cls_token += 1
    (tmp_path / "model.safetensors").write_bytes(model.serialise())
    assert first == again != spec.factory(5, download=False).key()


def test_normalisation_defaults_to_the_models_own():
    factory = ModelSpec(name="deit_tiny_patch16_224").factory(2, download=False)
    assert (factory.input_shape, factory.mean) == ((3, 224, 224), (0.485, 0.456, 0.406))
