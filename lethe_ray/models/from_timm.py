"""Loads a timm model by its name, with its published weights or a checkpoint, or from a folder."""

import inspect
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from lethe_ray.errors import BadValue, NotThereYet, one_line, require_path, suggest
from lethe_ray.models import hub
from lethe_ray.models.checkpoint import Checkpoint, Misfit
from lethe_ray.models.classifier import ModelFactory, create_network
from lethe_ray.models.framing import Framing
from lethe_ray.models.from_function import SPARE_ADVICE, in_torchvision
from lethe_ray.models.spec import LOCAL, ModelSpec
from lethe_ray.models.trained import TrainedModel
from lethe_ray.models.weight_file import Tensors, WeightFile, find_weights

_CIFAR_STEM = re.compile(r"conv1\.weight is \[\d+, \d, 3, 3\], not \[\d+, \d, 7, 7\]")


@dataclass(frozen=True)
class TimmModel:
    spec: ModelSpec
    name: str
    folder: Path | None

    @classmethod
    def claim(cls, spec: ModelSpec, folder: Path | None) -> Self:
        return cls(spec, f"{LOCAL}{folder}" if folder else spec.name, folder)

    @cached_property
    def args(self) -> dict[str, Any]:
        """The spec's `args`, and its input size if the architecture is built for one size."""
        if (size := self.spec.size) is None:
            return self.spec.args
        unsized = replace(self, spec=self.spec.model_copy(update={"input_size": None}))
        fixed = unsized._pretrained_cfg().get("fixed_input_size")
        return self.spec.args | ({"img_size": size[0] if size[0] == size[1] else list(size)} if fixed else {})

    def untrained(self, classes: int | None) -> ModelFactory:
        return self._untrained(2 if classes is None else classes)[0]

    def tensors(self, download: bool) -> Tensors:
        if self.spec.checkpoint:
            return self._read_checked(Path(self.spec.checkpoint))[1].chosen.tensors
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
        if not (self.spec.checkpoint or self.folder):
            if not (repository := self._pretrained_cfg().get("hf_hub_id")):
                raise BadValue(("name",), "timm has no weights for it on the hub. Give your checkpoint too.")
            folder = hub.snapshot(repository, download=download)
            return replace(self, name=f"{LOCAL}{folder}", folder=folder).trained(download)
        path = find_weights(self.folder) if self.folder else Path(self.spec.checkpoint or "")
        file, found = self._read_checked(path)
        factory, network = self._for_weights(found.chosen.tensors)
        cfg: Any = network.pretrained_cfg
        other_files = {"config.json": (self.folder / "config.json").read_bytes()} if self.folder else {}
        return replace(
            TrainedModel.of_checkpoint(factory, found, path, other_files),
            labels=_labels(cfg.get("label_names")) if self.folder else file.class_names(),
            framing=Framing(
                cfg.get("crop_mode") or "center", cfg.get("crop_pct") or 0.875, cfg.get("interpolation") or "bilinear"
            ),
            configured=self.folder is not None,
            resizable=not cfg.get("fixed_input_size") and not hasattr(network, "pos_embed"),
        )

    def _pretrained_cfg(self) -> dict[str, Any]:
        return getattr(self._untrained(classes=2)[1], "pretrained_cfg", {})

    def _read_checked(self, path: Path) -> tuple[WeightFile, Checkpoint]:
        require_path("file", path, "checkpoint")
        spec, template = self.spec, self._untrained(classes=2)[1]
        file = WeightFile.read(path, key := "checkpoint" if spec.checkpoint else "name")
        try:
            found = Checkpoint.fit(
                file, template, lambda one: self._for_weights(one)[1], spec.weights, spec.ignore or ()
            )
        except Misfit as error:
            advice = self._advice(error.differences)
            raise BadValue((key,), f"the weights do not fit {self.name}: {error}. {advice}") from error
        return file, found

    def _advice(self, differences: Sequence[str]) -> str:
        function = "Write a function that builds it, and give that as the model: my_module:function."
        if any(_CIFAR_STEM.match(one) for one in differences):
            return f"This is a CIFAR ResNet, with a 3x3 stem and usually no max-pool. {function}"
        if all("a spare" in one for one in differences):
            return f"Correct the name or scenario.model.args. {SPARE_ADVICE}"
        if in_torchvision(self.name):
            return f"If torchvision made it, write torchvision:{self.name}. If you changed its layers: {function}"
        return f"Correct the name, the input size or scenario.model.args. If you changed its layers: {function}"

    def _for_weights(self, tensors: Tensors) -> tuple[ModelFactory, nn.Module]:
        heads = self._pretrained_cfg().get("classifier") or "head"
        head = tensors.get(f"{heads if isinstance(heads, str) else heads[0]}.weight")
        return self._untrained(len(head) if head is not None and head.ndim else 0)

    def _untrained(self, classes: int) -> tuple[ModelFactory, nn.Module]:
        from timm.models import get_model_input_config

        architecture, args = self._architecture()
        try:
            with torch.device("meta"):
                network = create_network(self.name, num_classes=classes, **self.args)
                shape = get_model_input_config(network)["input_size"]
                shape = (shape[0], *self.spec.size) if self.spec.size else shape
                logits = network.eval()(torch.zeros(2, *shape))
        except Exception as error:  # timm checks its arguments by using them, so any error can come
            raise self._build_error(error) from error
        if getattr(logits, "ndim", None) != 2 or (classes and logits.shape[1] != classes):
            raise BadValue(("args",), "this model does not give one row of logits for each image. Choose a classifier.")
        cfg = getattr(network, "pretrained_cfg", {})
        normalisation, (channels, height, width) = (tuple(cfg["mean"]), tuple(cfg["std"])), shape
        return ModelFactory(architecture, args, classes, (channels, height, width), *normalisation), network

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
            hint = "Give the size as input_size, or --input-size." if unknown[1] == "img_size" else hint
            return BadValue(("args", unknown[1]), f"{self.name} takes no such argument. {hint}")
        key = "args" if self.spec.args else "input_size" if self.spec.size else "name"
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


def _labels(names: Any) -> list[str] | None:
    """Return the class names from timm's list, or from its mapping of class numbers to names."""
    if isinstance(names, dict):
        names = [names.get(str(number), number) for number in range(len(names))]
    return [str(name) for name in names] if isinstance(names, list) and names else None
