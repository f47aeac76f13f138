import pytest
import torch

from lethe_ray.exact.backbone import Backbone


@pytest.fixture
def another_device(monkeypatch):
    """A function after whose call every feature is off by up to this much."""
    rounded = Backbone._rounded

    def switch(error):
        def noisy(self, features):
            noise = torch.rand(features.shape, generator=torch.Generator().manual_seed(0))
            return rounded(self, features + error * (2 * noise - 1))

        monkeypatch.setattr(Backbone, "_rounded", noisy)

    return switch
