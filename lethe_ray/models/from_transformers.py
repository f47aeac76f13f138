"""Loads an image classifier from a folder that Hugging Face's `transformers` wrote."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from lethe_ray.data.arrays import Pixels, Size
from lethe_ray.errors import BadValue, one_line, suggest
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.framing import Framing
from lethe_ray.models.plain import head_input
from lethe_ray.models.spec import IMAGENET, ModelSpec
from lethe_ray.models.trained import TrainedModel, checksums
from lethe_ray.models.weight_file import Tensors
from lethe_ray.storage.records import FORMAT_VERSION

WITH_PATCHES = "vit", "deit", "swin", "dinov2"
"""The model types whose attention to patches can be read."""
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_NOT_ARGS = ("id2label", "label2id", "num_labels", "transformers_version", "_name_or_path", "dtype", "torch_dtype")


class TransformersClassifier(Classifier):
    def _outputs(self, inputs: Tensor, *, features: bool) -> Tensor:
        network: Any = self.network
        if features and network.config.model_type not in WITH_PATCHES:
            return head_input(network, lambda: network(inputs))
        head_inputs: list[Tensor] = []
        with ExitStack() as hooks:
            for name, layer in network.named_children():
                if features and _is_head(name):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda _, args: head_inputs.append(args[0])))
            logits: Tensor = network(inputs, return_dict=True).logits
        return torch.stack(head_inputs).mean(dim=0) if features else logits


@dataclass(frozen=True, repr=False)
class Processor:
    """A `Transform` that runs an image processor, and then undoes its normalisation, which the model applies."""

    inner: Any
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, inner: Any, mode: str) -> Self:
        """Measure the normalisation on black and white, since some processors do more than their settings say."""
        black, white = (_processed(inner, Image.new(mode, (40, 30), name)) for name in ("black", "white"))
        centre = (slice(None), black.shape[1] // 2, black.shape[2] // 2)
        std = 1 / (white[centre] - black[centre]).double()
        measured = [-black[centre] * std, std]
        with suppress(AttributeError, TypeError, RuntimeError):  # the settings are exact, where they are true
            top = 255 * (inner.rescale_factor if inner.do_rescale else 1)
            given = (inner.image_mean, inner.image_std) if inner.do_normalize else (0, 1)
            stated = [torch.tensor(values, dtype=torch.double).view(-1).div(top) for values in given]
            if all(torch.allclose(*pair, atol=1e-5) for pair in zip(stated, measured, strict=True)):
                measured = stated
        return cls(inner, tuple(measured[0].tolist()), tuple(measured[1].tolist()))

    def __call__(self, image: Image.Image) -> Pixels:
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return cast(Pixels, (255 * (_processed(self.inner, image) * std + mean)).round().clamp(0, 255).byte().numpy())

    def __repr__(self) -> str:
        return str(self.inner.to_json_string())


@dataclass(frozen=True)
class TransformersFactory(ModelFactory):
    """A factory whose `architecture` names a transformers class, and whose `args` are that class's config."""

    def build_uninitialized(self) -> Classifier:
        with _quiet_transformers() as transformers:
            kind = getattr(transformers, self.architecture)
            return TransformersClassifier(kind(kind.config_class(**self.args, num_labels=self.classes)), self)

    def export(self, weights: bytes, class_names: list[str]) -> dict[str, bytes]:
        files = self.saved(safetensors.torch.load(weights))
        config = json.loads(files[_CONFIG]) | {"lethe_ray_format_version": FORMAT_VERSION}
        config["id2label"] = dict(enumerate(class_names))
        config["label2id"] = {name: number for number, name in enumerate(class_names)}
        preprocessing = {
            "image_processor_type": "ViTImageProcessor",
            "size": dict(zip(("height", "width"), self.input_shape[1:], strict=True)),
            "resample": int(Image.Resampling.BILINEAR),
            "image_mean": self.mean,
            "image_std": self.std,
        }
        texts = {_CONFIG: config, _PREPROCESSOR: preprocessing}
        return files | {name: json.dumps(value, indent=1).encode() for name, value in texts.items()}

    def saved(self, tensors: Tensors) -> dict[str, bytes]:
        """Return the files that `save_pretrained` writes. Its tensor names differ from those in memory."""
        network: Any = self.build_uninitialized().network
        network.load_state_dict(tensors, assign=True)
        with tempfile.TemporaryDirectory() as folder, _quiet_transformers():
            network.save_pretrained(folder)
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@dataclass(frozen=True)
class TransformersModel:
    folder: Path
    args: dict[str, Any]
    size: Size | None

    @classmethod
    def claim(cls, spec: ModelSpec, folder: Path | None) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            config = json.loads((folder / _CONFIG).read_bytes()) if folder else {}
            if folder and "model_type" in config and "architecture" not in config:
                return cls(folder, spec.args, spec.size)
        return None

    def untrained(self, classes: int | None) -> ModelFactory:
        config, processor = self._config(), self._processor()
        channels, side = config.get("num_channels", 3), config.get("image_size", 224)
        size = self.size or (
            _size(processor, channels) if processor else (side, side) if isinstance(side, int) else side
        )
        args = {key: value for key, value in config.items() if key not in _NOT_ARGS}
        normalisation = (processor.mean, processor.std) if processor else IMAGENET
        shape = channels, size[0], size[1]
        factory = TransformersFactory(
            _class_name(config), args, 2 if classes is None else classes, shape, *normalisation
        )
        on_meta = config["model_type"] in WITH_PATCHES  # some others look at their values
        try:
            with torch.device("meta" if on_meta else "cpu"), torch.no_grad(), torch.random.fork_rng(devices=[]):
                (factory.build_on_meta() if on_meta else factory.build_uninitialized()).eval().network(
                    torch.zeros(2, *shape)
                )
        except Exception as error:  # transformers checks its arguments by using them
            key = "input_size" if self.size else "args" if self.args else "name"
            raise BadValue((key,), f"transformers cannot run this model ({one_line(error)}). Correct it.") from error
        return factory

    def tensors(self, download: bool) -> Tensors:
        """Return the initial weights. A backbone has no head, and may have layers that a classifier lacks."""
        network, missing, spare = self._load()
        self._check_keys([name for name in missing if not _is_head(name)], [name for name in spare if "layer" in name])
        return {name: value for name, value in network.state_dict().items() if name not in missing}

    def trained(self, download: bool) -> TrainedModel:
        network, missing, spare = self._load()
        if any(map(_is_head, missing)):
            raise BadValue(("name",), "this is a backbone without a trained head. Give the fine-tuned classifier.")
        self._check_keys(missing, spare)
        tensors, names, processor = network.state_dict(), network.config.id2label, self._processor()
        factory = self.untrained(len(names))
        assert isinstance(factory, TransformersFactory)
        if len(names) < 2:
            raise BadValue(("name",), "gives one output, and not a logit for each class. Give a classifier.")
        other_files = {
            name: (self.folder / name).read_bytes() for name in (_CONFIG, _PREPROCESSOR)[: 1 + bool(processor)]
        }
        files = sorted(self.folder.glob("model*.safetensors")) or sorted(self.folder.glob("pytorch_model*.bin"))
        own_size = processor and _size(processor, factory.input_shape[0]) == factory.input_shape[1:]
        return TrainedModel(
            factory.with_weights(tensors),
            {name: value.dtype for name, value in tensors.items()},
            checksums(files),
            partial(_pack, factory, other_files),
            self.folder,
            [str(names.get(number, number)) for number in range(len(names))],
            framing=None if own_size else Framing(),
            processor=processor,
            configured=processor is not None,
            resizable=not hasattr(network.config, "patch_size") or hasattr(network.config, "hidden_sizes"),
        )

    def _config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads((self.folder / _CONFIG).read_bytes())
        _class_name(config)
        with _quiet_transformers() as transformers:
            known = transformers.AutoConfig.for_model(config["model_type"]).to_dict()
        for key in self.args.keys() - known.keys():
            raise BadValue(("args", key), f"this model takes no such argument. {suggest(key, known)}")
        return config | self.args

    def _processor(self) -> Processor | None:
        if not (self.folder / _PREPROCESSOR).is_file():
            return None
        mode = "L" if self._config().get("num_channels") == 1 else "RGB"
        with self._reading(_PREPROCESSOR) as transformers:
            return Processor.of(
                transformers.AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False), mode
            )

    def _load(self) -> tuple[Any, list[str], list[str]]:
        kind = _class_name(self._config())
        with self._reading("the weights") as transformers, torch.random.fork_rng(devices=[]):
            network, found = getattr(transformers, kind).from_pretrained(
                self.folder, dtype="auto", weights_only=True, output_loading_info=True, **self.args
            )
        return network, sorted(found["missing_keys"]), sorted(found["unexpected_keys"])

    def _check_keys(self, missing: list[str], spare: list[str]) -> None:
        if missing or spare:
            cause = f"they lack {missing[0]}" if missing else f"they have a spare {spare[0]!a}"
            raise BadValue(("name",), f"the weights do not fit its {_CONFIG} ({cause}). Save the model again.")

    @contextmanager
    def _reading(self, what: str) -> Iterator[Any]:
        with _quiet_transformers() as transformers:
            try:
                yield transformers
            except Exception as error:
                raise BadValue(("name",), f"cannot read {what} in {self.folder} ({one_line(error)}).") from error


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Yield the transformers module with its warnings and progress bars off. We check what they would report."""
    try:
        import transformers
    except ImportError as error:
        raise BadValue(("name",), "needs the transformers extra: pip install 'lethe-ray[transformers]'.") from error
    logging: Any = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _class_name(config: dict[str, Any]) -> str:
    """Return the classifier that the config names, or else the first that transformers has for its type."""
    with _quiet_transformers() as transformers:
        by_type = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    if not (known := by_type.get(str(config["model_type"]))):
        problem = f"transformers has no image classifier of the type {config['model_type']!a}"
        raise BadValue(("name",), f"{problem}. For code of your own, give my_module:function and a checkpoint.")
    names: list[str] = [known] if isinstance(known, str) else list(known)
    return next((name for name in names if name in (config.get("architectures") or ())), names[0])


def _is_head(name: str) -> bool:
    top = name.partition(".")[0]
    return "classifier" in top or top.endswith("head")


def _size(processor: Processor, channels: int) -> Size:
    blanks = (Image.new("L" if channels == 1 else "RGB", size) for size in ((40, 30), (30, 50)))
    (height, width), *others = {processor(image).shape[1:] for image in blanks}
    if others:
        raise BadValue(("name",), f"its {_PREPROCESSOR} does not bring all images to one size.")
    return height, width


def _processed(processor: Any, image: Image.Image) -> Tensor:
    return cast(Tensor, processor(image, return_tensors="pt")["pixel_values"][0].float())


def _pack(factory: TransformersFactory, other_files: dict[str, bytes], tensors: Tensors) -> dict[str, bytes]:
    return factory.saved(tensors) | other_files
