"""Loads a ViT, DeiT, Swin or DINOv2 classifier from a folder that Hugging Face's `transformers` wrote."""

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

from lethe_ray.data.arrays import Pixels
from lethe_ray.errors import BadValue, one_line, suggest
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.spec import ModelSpec
from lethe_ray.models.trained import Tensors, TrainedModel, checksums
from lethe_ray.storage.records import FORMAT_VERSION

_WITH_TEACHER = "DeiTForImageClassificationWithTeacher"
_CLASSIFIERS = {kind.lower(): f"{kind}ForImageClassification" for kind in ("ViT", "DeiT", "Swin", "Dinov2")}
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_NOT_ARGS = ("id2label", "label2id", "num_labels", "transformers_version", "_name_or_path", "dtype", "torch_dtype")


class TransformersClassifier(Classifier):
    def _outputs(self, inputs: Tensor, *, features: bool) -> Tensor:
        head_inputs: list[Tensor] = []
        with ExitStack() as hooks:
            for name, layer in self.network.named_children():
                if features and _is_head(name):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda _, args: head_inputs.append(args[0])))
            logits: Tensor = self.network(inputs, return_dict=True).logits
        return torch.stack(head_inputs).mean(dim=0) if features else logits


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
    input_size: int | None

    @classmethod
    def claim(cls, spec: ModelSpec, folder: Path | None) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            config = json.loads((folder / _CONFIG).read_bytes()) if folder else {}
            if folder and "model_type" in config and "architecture" not in config:
                return cls(folder, spec.args, spec.input_size)
        return None

    def untrained(self, classes: int) -> ModelFactory:
        config = self._config()
        kind = _CLASSIFIERS[config["model_type"]]
        if _WITH_TEACHER in (config.get("architectures") or ()):
            kind = _WITH_TEACHER
        processor, channels = self._processor(), config.get("num_channels", 3)
        shape = (channels, self.input_size, self.input_size) if self.input_size else _shape(processor, channels)
        args = {key: value for key, value in config.items() if key not in _NOT_ARGS}
        factory = TransformersFactory(kind, args, classes, shape, *_normalisation(processor))
        try:
            with torch.device("meta"):
                factory.build_on_meta().network(torch.zeros(2, *shape))
        except Exception as error:  # transformers checks its arguments by using them
            key = "input_size" if self.input_size else "args" if self.args else "name"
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
        tensors, names = network.state_dict(), network.config.id2label
        factory = self.untrained(len(names))
        assert isinstance(factory, TransformersFactory)
        other_files = {name: (self.folder / name).read_bytes() for name in (_CONFIG, _PREPROCESSOR)}
        files = sorted(self.folder.glob("model*.safetensors")) or sorted(self.folder.glob("pytorch_model*.bin"))
        return TrainedModel(
            factory.with_weights(tensors),
            {name: value.dtype for name, value in tensors.items()},
            [str(names.get(number, number)) for number in range(len(names))],
            partial(_transformed, self._processor()),
            self.folder,
            checksums(files),
            partial(_pack, factory, other_files),
        )

    def _config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads((self.folder / _CONFIG).read_bytes())
        if str(config["model_type"]) not in _CLASSIFIERS:
            problem = f"a transformers model of type {config['model_type']!a} is not supported"
            raise BadValue(("name",), f"{problem}. Use one of: {', '.join(_CLASSIFIERS)}.")
        with _quiet_transformers() as transformers:
            known = transformers.AutoConfig.for_model(config["model_type"]).to_dict()
        for key in self.args.keys() - known.keys():
            raise BadValue(("args", key), f"this model takes no such argument. {suggest(key, known)}")
        return config | self.args

    def _processor(self) -> Any:
        if not (self.folder / _PREPROCESSOR).is_file():
            fix = "Add it with the processor's save_pretrained."
            raise BadValue(("name",), f"{self.folder} has no {_PREPROCESSOR}. {fix}")
        with self._reading(_PREPROCESSOR) as transformers:
            return transformers.AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)

    def _load(self) -> tuple[Any, list[str], list[str]]:
        kind = self.untrained(classes=2).architecture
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


def _is_head(name: str) -> bool:
    return name.partition(".")[0].endswith("classifier")


def _shape(processor: Any, channels: int) -> tuple[int, int, int]:
    try:
        blanks = (Image.new("L" if channels == 1 else "RGB", size) for size in ((40, 30), (30, 50)))
        ((depth, height, width),) = {_transformed(processor, image).shape for image in blanks}
    except ValueError as error:
        raise BadValue(("name",), f"its {_PREPROCESSOR} does not bring all images to one size.") from error
    return depth, height, width


def _normalisation(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the processor's mean and standard deviation, for pixels from 0 to 1."""
    top = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    given = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (torch.tensor(values, dtype=torch.double).view(-1).div(top).tolist() for values in given)
    return tuple(mean), tuple(std)


def _transformed(processor: Any, image: Image.Image) -> Pixels:
    pixels = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]
    return cast(Pixels, pixels.float().round().clamp(0, 255).byte().numpy())


def _pack(factory: TransformersFactory, other_files: dict[str, bytes], tensors: Tensors) -> dict[str, bytes]:
    return factory.saved(tensors) | other_files
