"""Loads a timm model by its name, with its published weights or a checkpoint, or from a folder."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import nn

from lethe_ray.data.arrays import Pixels
from lethe_ray.errors import BadValue, NotThereYet, one_line, require_path, suggest
from lethe_ray.models import hub
from lethe_ray.models.classifier import ModelFactory, create_network
from lethe_ray.models.spec import LOCAL, ModelSpec
from lethe_ray.models.trained import Tensors, TrainedModel, checksums
from lethe_ray.models.weight_file import WeightFormat, find_weights, read_weights


@dataclass(frozen=True)
class TimmModel:
    name: str
    args: dict[str, Any]
    checkpoint: str | None
    folder: Path | None

    @classmethod
    def claim(cls, spec: ModelSpec, folder: Path | None) -> Self:
        if spec.input_size:
            raise BadValue(("input_size",), "is for transformers models. For a timm ViT, use args: {img_size: N}.")
        return cls(f"{LOCAL}{folder}" if folder else spec.name, spec.args, spec.checkpoint, folder)

    def untrained(self, classes: int) -> ModelFactory:
        return self._untrained(classes)[0]

    def tensors(self, download: bool) -> Tensors:
        if self.checkpoint:
            return self._read_checked(Path(self.checkpoint))[1]
        source = {} if self.folder else self._weights_source(download)
        misfit = f"the weights of {self.name} do not fit this model"
        fix = "Remove the args that change its shape."
        states = []
        for seed in (0, 1):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                try:
                    # Keep the checkpoint's head: timm ignores missing and spare tensors beside a new one.
                    states.append(create_network(self.name, pretrained=True, **source, **self.args).state_dict())
                except Exception as error:
                    cause = " ".join(str(error).split())[:300].rstrip(". ")
                    raise BadValue(("pretrained",), f"{misfit} ({cause}). {fix}") from error
        # timm has other lenient paths. What they leave at random comes out differently under two seeds.
        if unfilled := [name for name, value in states[0].items() if not torch.equal(value, states[1][name])]:
            raise BadValue(("pretrained",), f"{misfit} (they lack {unfilled[0]}). {fix}")
        return states[0]

    def trained(self, download: bool) -> TrainedModel:
        from timm.data.transforms_factory import create_transform

        if not (self.checkpoint or self.folder):
            if not (repository := self._pretrained_cfg().get("hf_hub_id")):
                raise BadValue(("name",), "timm has no weights for it on the hub. Give your checkpoint too.")
            folder = hub.snapshot(repository, download=download)
            return replace(self, name=f"{LOCAL}{folder}", folder=folder).trained(download)
        path = find_weights(self.folder) if self.folder else Path(self.checkpoint or "")
        classes, tensors, stored_as = self._read_checked(path)
        factory, network = self._untrained(classes)
        cfg: Any = network.pretrained_cfg
        geometry = {key: cfg[key] for key in ("interpolation", "crop_pct", "crop_mode") if cfg.get(key)}
        transform = create_transform(factory.input_shape, mean=factory.mean, normalize=False, **geometry)
        other_files = {"config.json": (self.folder / "config.json").read_bytes()} if self.folder else {}
        return TrainedModel(
            factory.with_weights(tensors),
            {name: value.dtype for name, value in tensors.items()},
            _labels(cfg.get("label_names")) if self.folder else None,
            partial(_transformed, transform),
            path.parent,
            checksums([path]),
            partial(_pack, stored_as, other_files),
        )

    def _pretrained_cfg(self) -> dict[str, Any]:
        return getattr(self._untrained(classes=2)[1], "pretrained_cfg", {})

    def _read_checked(self, path: Path) -> tuple[int, Tensors, WeightFormat]:
        """Return the number of classes, the tensors and their format. The tensors must match the architecture."""
        require_path("file", path, "checkpoint")
        key = "checkpoint" if self.checkpoint else "name"
        tensors, stored_as = read_weights(path, key)
        heads = self._pretrained_cfg().get("classifier") or "head"
        head = tensors.get(f"{heads if isinstance(heads, str) else heads[0]}.weight")
        classes = len(head) if head is not None and head.ndim else 0
        if mismatches := _mismatches(self._untrained(classes)[1].state_dict(), tensors):
            more = f", and {len(mismatches) - 3} more" if len(mismatches) > 3 else ""
            fix = "Correct the name, or set scenario.model.args to those with which it was made."
            raise BadValue((key,), f"the weights do not fit {self.name}: {'; '.join(mismatches[:3])}{more}. {fix}")
        return classes, tensors, stored_as

    def _untrained(self, classes: int) -> tuple[ModelFactory, nn.Module]:
        from timm.models import get_model_input_config

        architecture, args = self._architecture()
        try:
            with torch.device("meta"):
                network = create_network(self.name, num_classes=classes, **self.args)
                shape = get_model_input_config(network)["input_size"]
                logits = network.eval()(torch.zeros(2, *shape))
        except Exception as error:  # timm checks its arguments by using them, so any error can come
            raise self._build_error(error) from error
        if getattr(logits, "ndim", None) != 2 or (classes and logits.shape[1] != classes):
            raise BadValue(("args",), "this model does not give one row of logits for each image. Choose a classifier.")
        cfg = getattr(network, "pretrained_cfg", {})
        return ModelFactory(architecture, args, classes, tuple(shape), tuple(cfg["mean"]), tuple(cfg["std"])), network

    def _architecture(self) -> tuple[str, dict[str, Any]]:
        import timm

        if self.folder is None:
            architecture = self.name.partition(".")[0]
            if not timm.is_model(architecture):
                raise BadValue(("name",), f"timm has no such model. {suggest(architecture, timm.list_models())}")
            if "." in self.name.rstrip("."):
                tagged = timm.list_models(f"{architecture}.*", include_tags=True) or [architecture]
                if self.name not in tagged:
                    raise BadValue(("name",), f"timm has no such pretrained tag. {suggest(self.name, tagged)}")
            return architecture, dict(self.args)
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
            saved = {key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"}
            return config["architecture"], saved | self.args
        except (OSError, ValueError, KeyError, AttributeError) as error:
            problem = f"{self.folder} has no config.json that timm or transformers wrote ({one_line(error)})"
            raise BadValue(("name",), f"{problem}. Correct the path.") from error

    def _build_error(self, error: Exception) -> BadValue:
        from timm.models import VisionTransformer

        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unknown and unknown[1] in self.args:
            known = inspect.signature(VisionTransformer).parameters.keys() - {unknown[1]}
            hint = suggest(unknown[1], sorted(known)) if self.name.startswith(("vit", "deit")) else "Remove it."
            return BadValue(("args", unknown[1]), f"{self.name} takes no such argument. {hint}")
        key = "args" if self.args else "name"
        return BadValue((key,), f"timm cannot build and run this model ({one_line(error)}). Correct the {key}.")

    def _weights_source(self, download: bool) -> dict[str, Any]:
        """Return arguments that make timm read the Hugging Face cache, after filling it if that is allowed."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cfg = self._pretrained_cfg()
        repository, name = cfg.get("hf_hub_id"), "model.safetensors"
        if not repository or cfg.get("hf_hub_filename"):
            if not (repository or cfg.get("url")):
                raise BadValue(("pretrained",), f"timm has no weights for {self.name}. Choose another model.")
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
                fetch = f"Fetch config.json and {name} from https://huggingface.co/{repository}"
                fix = f"{fetch}, put them in a folder, and give {LOCAL}FOLDER as the name."
                raise NotThereYet(("pretrained",), f"the download failed ({one_line(error)}). {fix}") from error
        return {"pretrained_cfg_overlay": {"file": path, "custom_load": False}}


def _mismatches(wanted: Mapping[str, torch.Tensor], given: Tensors) -> list[str]:
    found = [f"they lack {name}" for name in wanted if name not in given]
    found += [f"they have a spare {name!a}" for name in given if name not in wanted]
    return found + [
        f"{name} is {list(given[name].shape)}, not {list(value.shape)}"
        for name, value in wanted.items()
        if name in given and given[name].shape != value.shape
    ]


def _labels(names: Any) -> list[str] | None:
    """Return the class names from timm's list, or from its mapping of class numbers to names."""
    if isinstance(names, dict):
        names = [names.get(str(number), number) for number in range(len(names))]
    return [str(name) for name in names] if isinstance(names, list) and names else None


def _transformed(transform: Any, image: Image.Image) -> Pixels:
    return np.asarray(transform(image))


def _pack(stored_as: WeightFormat, other_files: dict[str, bytes], tensors: Tensors) -> dict[str, bytes]:
    return other_files | {stored_as.name: stored_as.write(tensors)}
