import pytest
import timm
import torch
from torch import nn

from lethe_ray.models import channels_last
from lethe_ray.models.classifier import ModelFactory
from lethe_ray.models.plain import PlainClassifier

FACTORY = ModelFactory("resnet10t", {}, 3, (3, 40, 40), (0.5,) * 3, (0.25,) * 3)


def is_last(network, images):
    with channels_last.laid_out_for(network, images) as laid_out:
        return not laid_out.is_contiguous()


@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv3_small_050"])
def test_logits_gradients_and_statistics_are_those_of_the_usual_layout(name):
    def outcome(fast):
        torch.manual_seed(0)
        model = PlainClassifier(timm.create_model(name, num_classes=3), FACTORY).double().train()
        images = torch.rand(5, 3, 40, 40, dtype=torch.double)
        assert is_last(model.network, images)
        logits = model(images) if fast else model.network((images - model.mean) / model.std)
        logits.sin().sum().backward()
        return logits, [one.grad.view(-1) for one in model.parameters()], model.state_dict()

    torch.testing.assert_close(outcome(True), outcome(False))


class Viewing(nn.Sequential):
    def forward(self, images):
        return super().forward(images).view(len(images), -1)


def test_code_that_may_take_a_view_of_an_activation_keeps_the_usual_layout():
    images, own = torch.rand(2, 3, 40, 40), Viewing(nn.Conv2d(3, 2, 39), nn.BatchNorm2d(2))
    assert PlainClassifier(own, FACTORY)(images).shape == (2, 8)
    model, seen = FACTORY.build().eval(), []
    with model.network.layer1.register_forward_hook(lambda layer, given, made: seen.append(made.view(2, -1).shape)):
        model(images)
    assert (seen, is_last(model.network, images)) == ([(2, 6400)], True)
    images.requires_grad_()
    assert torch.autograd.grad(model(images).sum(), images)[0].view(2, -1).shape == (2, 4800)
