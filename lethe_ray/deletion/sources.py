"""Reads the flags that name a model, a data set or a list, which several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lethe_ray.data.catalog import Catalog
from lethe_ray.data.registry import CATALOGS
from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import BadValue, InputError
from lethe_ray.options import check_paths
from lethe_ray.storage import local_path

_TABLES = ".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl"


def path_of(text: str) -> Path:
    return local_path(text, Path.cwd())


def require_local(flag: str, text: str) -> None:
    if not text or ("://" in text and not (flag == "data" and text.startswith("s3://"))):
        raise InputError(f"--{flag} {text!a}: give a path on this machine.")


def model_section(name: str, checkpoint: str | None, flag: str = "model") -> dict[str, str]:
    """Return the keys of a sweep's `model` that say which model this is."""
    path = path_of(name.removeprefix("local-dir:"))
    if name.startswith("hf-hub:"):
        return {"name": name}
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        fix = f"Name the function that builds the network, as in {name}:build" if name.endswith(".py") else ""
        raise InputError(
            f"--{flag} {name}: is a file. {fix or f'Give its folder, or an architecture and --checkpoint {name}'}."
        )
    folder, function = os.path.split(name)
    if ":" in function and not name.startswith(("local-dir:", "torchvision")) and not os.path.isdir(path):  # noqa: PTH112
        return {"name": function.replace(".py:", ":"), "code": str(path_of(folder or "."))}
    if checkpoint and "/" not in name:
        return {"name": name}
    if os.path.isdir(path):  # noqa: PTH112
        return {"name": f"local-dir:{path}"}
    if name.count("/") == 1 and not name.startswith((".", "/", "~", "local-dir:")) and not path.parent.is_dir():
        return {"name": f"hf-hub:{name}"}
    if "/" in name:
        advice = "For a model on the hub, write hf-hub:OWNER/NAME."
        raise InputError(f"--{flag} {name}: there is no such folder. {advice}")
    return {"name": name}


def data_section(text: str) -> dict[str, str]:
    address = text if text.startswith("s3://") else str(path_of(text))
    is_table = os.path.isfile(address) or (text.lower().endswith(_TABLES) and not os.path.isdir(address))  # noqa: PTH112, PTH113
    return {"manifest" if is_table else "folder": address}


def read_catalog(text: str) -> Catalog:
    """List the files of a folder or a manifest, without opening them."""
    require_local("data", text)
    ((kind, address),) = (section := data_section(text)).items()
    try:
        check_paths(spec := DataSpec.parse(section))
        with spec.reading():
            return CATALOGS[kind](address)
    except BadValue as error:
        raise InputError(f"--data {text}: {error.problem}") from error


def forget_section(
    files: Sequence[str], conditions: Sequence[str], column: str | None, data: str | None
) -> dict[str, Any]:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not (name.strip() and equals and value.strip()):
            raise InputError(f"--forget-where {condition!a}: write it as COLUMN=VALUE, such as customer_id=17.")
        where.setdefault(name.strip(), []).append(value)
    if len(files) > 1 or not (files or where):
        raise InputError("give one list with --forget, or select a manifest's rows with --forget-where.")
    if files:
        require_local("forget", files[0])
    elif data is None or "manifest" not in data_section(data):
        raise InputError("--forget-where selects rows of a table. Give a manifest as --data, or a list as --forget.")
    section = {"file": str(path_of(files[0])) if files else None, "column": column, "where": where or None}
    return {key: value for key, value in section.items() if value is not None}
