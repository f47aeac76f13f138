"""Listings that tell whether a file has changed, without reading it. A failure raises `StorageError` promptly."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from lethe_ray.errors import StorageError, one_line
from lethe_ray.storage import Folder
from lethe_ray.storage.s3 import reset_s3_client, s3_client


class Stamp(NamedTuple):
    size: int
    version: str
    """Changes whenever the file is replaced."""


class FolderListing(NamedTuple):
    files: dict[str, Stamp]
    folders: list[str]


def list_folder(folder: Folder) -> FolderListing:
    """Return what lies directly in a folder. One that does not exist is empty."""
    listing = FolderListing({}, [])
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
        return bytes(s3_client().cat_file(path, start=start, end=end))
    return b""


def _pages(location: str, **options: str) -> Iterator[dict[str, Any]]:
    bucket, _, prefix = f"{location}/".removeprefix("s3://").partition("/")
    while True:
        with _reporting(f"list {location}"):
            page = s3_client().call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options)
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
        reset_s3_client()
        raise StorageError(f"cannot {action}: {one_line(error)}") from error
