"""Listings that tell whether a file has changed, without reading it. A failure raises `StorageError` promptly."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import fsspec

from lethe_ray.errors import StorageError, one_line
from lethe_ray.storage import Folder


class Stamp(NamedTuple):
    size: int
    version: str
    """Changes whenever the file is replaced."""


class Listing(NamedTuple):
    files: dict[str, Stamp]
    folders: list[str]


def list_folder(folder: Folder) -> Listing:
    """Return what lies directly in a folder. One that does not exist is empty."""
    listing = Listing({}, [])
    if not folder.is_local:
        for page in _pages(folder.location, Delimiter="/"):
            listing.files.update(_stamps(page, folder.location))
            listing.folders.extend(entry["Prefix"].split("/")[-2] for entry in page.get("CommonPrefixes", ()))
        return listing
    with _reporting(f"list {folder.location}"), suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder.location)):
            with suppress(FileNotFoundError):  # it was moved meanwhile, or is a broken link
                if entry.is_dir():
                    listing.folders.append(entry.name)
                else:
                    status = entry.stat()
                    listing.files[entry.name] = Stamp(status.st_size, f"{status.st_ino}-{status.st_mtime_ns}")
    return listing


def list_objects(location: str) -> dict[str, Stamp]:
    """Return every object below an s3:// address, by its relative path."""
    return {name: stamp for page in _pages(location) for name, stamp in _stamps(page, location)}


def read_range(path: str, start: int, end: int) -> bytes:
    """Return a part of an object on S3, or nothing if the object is gone."""
    with _reporting(f"read {path}"), suppress(FileNotFoundError):
        return bytes(_client().cat_file(path, start=start, end=end))
    return b""


def _pages(location: str, **options: str) -> Iterator[dict[str, Any]]:
    bucket, _, prefix = f"{location}/".removeprefix("s3://").partition("/")
    while True:
        with _reporting(f"list {location}"):
            page = _client().call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options)
        yield page
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def _stamps(page: dict[str, Any], location: str) -> Iterator[tuple[str, Stamp]]:
    prefix = f"{location}/".removeprefix("s3://").partition("/")[2]
    for entry in page.get("Contents", ()):
        if not entry["Key"].endswith("/"):
            yield entry["Key"].removeprefix(prefix), Stamp(entry["Size"], f"{entry.get('ETag')}{entry['LastModified']}")


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # botocore's errors share no base class with OSError
        _client.cache_clear()  # a client keeps the credentials that it found at first, even none
        raise StorageError(f"cannot {action}: {one_line(error)}") from error


@cache
def _client() -> Any:
    """Return a client that tries each request once, since the next poll tries again."""
    config = fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | {"retries": {"total_max_attempts": 1}}
    filesystem = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True, config_kwargs=config)
    filesystem.retries = 1
    return filesystem
