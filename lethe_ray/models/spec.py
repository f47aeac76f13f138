"""The `model` section of a sweep file, and the blueprint that it stands for."""

import inspect
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, JsonValue, field_validator
from torch import nn

from lethe_ray.errors import BadValue, NotThereYet, one_line, suggest
from lethe_ray.models.classifier import Blueprint, Classifier, create_network
from lethe_ray.options import Number, Options, Positive

LOCAL = "local-dir:"
_NOT_ARCHITECTURE = ("num_classes", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path")
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class ModelSpec(Options):
    name: str = Field(min_length=1)
    pretrained: bool = Field(default_factory=lambda given: given.get("name", "").startswith(LOCAL))
    """Whoever names a folder means its weights."""
    args: dict[str, JsonValue] = {}
    mean: Annotated[list[Number], _Listed] | None = None
    std: Annotated[list[Positive], _Listed] | None = None

    @field_validator("args")
    @classmethod
    def _architecture_only(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in _NOT_ARCHITECTURE:
            if name in args:
                raise BadValue(
                    (name,), f"is set by lethe_ray. Remove it; for your own weights use name: {LOCAL}FOLDER."
                )
        return args

    @property
    def folder(self) -> Path | None:
        return Path(self.name.removeprefix(LOCAL)) if self.name.startswith(LOCAL) else None

    def skeleton(self) -> Classifier:
        """The model without memory behind its tensors: enough to check shapes, in no time."""
        blueprint, network = self._outline(classes=2)
        return Classifier(network, blueprint).to("meta")

    def blueprint(self, classes: int, *, download: bool) -> Blueprint:
        """With 0 classes the model has no head, and gives its pooled features."""
        blueprint, network = self._outline(classes)
        if not self.pretrained:
            return blueprint
        return replace(blueprint, pretrained=self._pretrained_tensors(network, download))

    def _outline(self, classes: int) -> tuple[Blueprint, nn.Module]:
        from timm.models import get_model_input_config

        architecture, args = self._architecture()
        try:
            with torch.device("meta"):
                network = create_network(self.name, num_classes=classes, **self.args)
                shape = get_model_input_config(network)["input_size"]
                logits = network.eval()(torch.zeros(2, *shape))
        except Exception as error:  # timm checks its arguments by using them, so any error can come
            raise self._refusal(error) from error
        if getattr(logits, "ndim", None) != 2 or (classes and logits.shape[1] != classes):
            raise BadValue(("args",), "this model does not give one row of logits for each image. Choose a classifier.")
        own = getattr(network, "pretrained_cfg", {})
        mean, std = (self._for_channels(key, own[key], shape[0]) for key in ("mean", "std"))
        return Blueprint(architecture, args, classes, tuple(shape), mean, std), network

    def _architecture(self) -> tuple[str, dict[str, Any]]:
        import timm

        if self.folder is None:
            architecture = self.name.partition(".")[0]
            if not timm.is_model(architecture):
                raise BadValue(("name",), f"timm has no such model. {suggest(architecture, timm.list_models())}")
            return architecture, dict(self.args)
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
            saved = {key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"}
            return config["architecture"], saved | self.args
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise BadValue(
                ("name",), f"{self.folder} has no config.json that timm wrote ({one_line(error)}). Correct the path."
            ) from error

    def _refusal(self, error: Exception) -> BadValue:
        from timm.models import VisionTransformer

        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unknown and unknown[1] in self.args:
            known = inspect.signature(VisionTransformer).parameters.keys() - {unknown[1]}
            hint = suggest(unknown[1], sorted(known)) if self.name.startswith(("vit", "deit")) else "Remove it."
            return BadValue(("args", unknown[1]), f"{self.name} takes no such argument. {hint}")
        key = "args" if self.args and "pretrained tag" not in str(error) else "name"
        return BadValue((key,), f"timm cannot build and run this model ({one_line(error)}). Correct the {key}.")

    def _for_channels(self, key: str, default: tuple[float, ...], channels: int) -> tuple[float, ...]:
        values = getattr(self, key)
        if values is None:
            values = default if len(default) == channels else [round(sum(default) / len(default), 6)]
        if len(values) not in (1, channels):
            raise BadValue((key,), f"the model has {channels} input channel(s). Give one number, or one for each.")
        return tuple(float(value) for value in values) * (channels // len(values))

    def _pretrained_tensors(self, skeleton: nn.Module, download: bool) -> dict[str, NDArray[Any]]:
        """The checkpoint's tensors, without its head if that is for another number of classes."""
        source = {} if self.folder else self._weights_source(getattr(skeleton, "pretrained_cfg", {}), download)
        misfit = f"the weights of {self.name} do not fit this model"
        fix = "Remove the args that change its shape, or set it to false."
        states = []
        for seed in (0, 1):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                try:
                    # With the checkpoint's own head, because timm ignores missing and spare tensors beside a new one.
                    states.append(create_network(self.name, pretrained=True, **source, **self.args).state_dict())
                except Exception as error:
                    cause = " ".join(str(error).split())[:300].rstrip(". ")
                    raise BadValue(("pretrained",), f"{misfit} ({cause}). {fix}") from error
        # timm has other lenient paths. What they leave at random comes out differently under two seeds.
        if unfilled := [name for name, value in states[0].items() if not torch.equal(value, states[1][name])]:
            raise BadValue(("pretrained",), f"{misfit} (they lack {unfilled[0]}). {fix}")
        shapes = {name: value.shape for name, value in skeleton.state_dict().items()}
        return {name: value.numpy() for name, value in states[0].items() if shapes.get(name) == value.shape}

    def _weights_source(self, own: dict[str, Any], download: bool) -> dict[str, Any]:
        """Arguments that make timm read the Hugging Face cache, after filling it if that is allowed."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        repository, name = own.get("hf_hub_id"), "model.safetensors"
        if not repository or own.get("hf_hub_filename"):
            if not (repository or own.get("url")):
                raise BadValue(("pretrained",), f"timm has no weights for {self.name}. Set it to false.")
            if not download:
                raise NotThereYet(("pretrained",), f"the sweep will have timm fetch the weights of {self.name}.")
            return {}
        path = try_to_load_from_cache(repository, name)
        if not isinstance(path, str):
            if not download:
                raise NotThereYet(("pretrained",), f"the weights are not there yet. The sweep will fetch {repository}.")
            try:
                path = hf_hub_download(repository, name)
            except Exception as error:
                raise NotThereYet(
                    ("pretrained",),
                    f"the download failed ({one_line(error)}). Fetch config.json and {name} from "
                    f"https://huggingface.co/{repository}, put them in a folder, "
                    f"and set scenario.model.name to {LOCAL}FOLDER.",
                ) from error
        return {"pretrained_cfg_overlay": {"file": path, "custom_load": False}}


def check_channels(of_images: int, of_model: int) -> None:
    """Grey is repeated to the model's channels, and anything else must match them."""
    if of_images not in (1, of_model):
        raise BadValue(("args", "in_chans"), f"the images have {of_images} channels. Use {of_images}.")
