"""Fetches model files from the Hugging Face hub through its cache."""

from contextlib import suppress
from pathlib import Path

from lethe_ray.errors import BadValue, NotDownloadedYet, NotThereYet, one_line
from lethe_ray.models.spec import LEDGER
from lethe_ray.models.weight_file import FOLDER_FILES

_CONFIGS = ["config.json", "preprocessor_config.json"]
_SAFE_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]


def snapshot(repository: str, *, download: bool) -> Path:
    """Return a folder with a model's config and weights. A cached one is not updated, so a sweep can resume."""
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, _CONFIGS[0])
    except ValueError as error:
        raise BadValue(("name",), "is not a name on the Hugging Face hub. Write it as hf-hub:OWNER/MODEL.") from error
    if isinstance(cached, str) and _is_complete(folder := Path(cached).parent):
        # Another program would not have fetched the ledger. Most models have none, and the cache remembers that.
        if download and try_to_load_from_cache(repository, LEDGER, revision=folder.name) is None:
            with suppress(Exception):  # a cached model must also open without a network
                hf_hub_download(repository, LEDGER, revision=folder.name)
        return folder
    if not download:
        raise NotDownloadedYet(("name",), f"is not there yet. The sweep will fetch {repository}.")
    try:
        folder = Path(snapshot_download(repository, allow_patterns=[*_CONFIGS, *_SAFE_WEIGHTS, LEDGER]))
        if not _has_weights(folder):
            snapshot_download(repository, revision=folder.name, allow_patterns=["pytorch_model.bin"])
    except Exception as error:  # the client has an error for each way in which a network can fail
        fix = "Correct the name, or give a folder."
        raise NotThereYet(("name",), f"cannot fetch {repository} ({one_line(error)}). {fix}") from error
    return folder


def _is_complete(folder: Path) -> bool:
    """Return whether the folder has all the files that we need. Another program may have fetched only some."""
    for_transformers = b'"model_type"' in (folder / _CONFIGS[0]).read_bytes()
    return _has_weights(folder) and (not for_transformers or (folder / _CONFIGS[1]).exists())


def _has_weights(folder: Path) -> bool:
    shards = list(folder.glob("model-*-of-*.safetensors"))
    every_shard = bool(shards) and shards[0].stem.endswith(f"-of-{len(shards):05}")
    return every_shard or any((folder / name).exists() for name in FOLDER_FILES)
