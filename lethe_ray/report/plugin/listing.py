"""Listings that tell whether a file has changed, without reading it. A failure raises `StorageError` promptly."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from lethe_ray.errors import StorageError, one_line
from lethe_ray.storage import Folder
from lethe_ray.storage.s3 import reset_s3_client, s3_client


class Stamp(NamedTuple):
    size: int
    version: str
    """A token that changes whenever the file is replaced."""


class FolderListing(NamedTuple):
    files: dict[str, Stamp]
    folders: list[str]


def list_folder(folder: Folder) -> FolderListing:
    """Return what lies directly in a folder. One that does not exist is empty."""
    if not folder.is_local:
        return list_s3(folder.location, Delimiter="/")
    listing = FolderListing({}, [])
    with _reporting(f"list {folder.location}"), suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder.location)):
            with suppress(FileNotFoundError):  # it was moved meanwhile, or is a broken link
                if entry.is_dir():
                    listing.folders.append(entry.name)
                else:
                    status = entry.stat()
                    listing.files[entry.name] = Stamp(status.st_size, f"{status.st_ino}-{status.st_mtime_ns}")
    return listing


def list_s3(location: str, **options: str) -> FolderListing:
    """List the objects below an s3:// address by relative path. With a `Delimiter`, list only its direct children."""
    bucket, _, prefix = f"{location}/".removeprefix("s3://").partition("/")
    listing = FolderListing({}, [])
    while True:
        with _reporting(f"list {location}"):
            page = s3_client().call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options)
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):
                stamp = Stamp(entry["Size"], f"{entry.get('ETag')}{entry['LastModified']}")
                listing.files[entry["Key"].removeprefix(prefix)] = stamp
        listing.folders.extend(entry["Prefix"].split("/")[-2] for entry in page.get("CommonPrefixes", ()))
        if not page.get("IsTruncated"):
            return listing
        options["ContinuationToken"] = page["NextContinuationToken"]


def read_range(path: str, start: int, end: int) -> bytes:
    """Return a part of an object on S3, or nothing if the object is gone."""
    with _reporting(f"read {path}"), suppress(FileNotFoundError):
        return bytes(s3_client().cat_file(path, start=start, end=end))
    return b""


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # botocore's errors share no base class with OSError
        reset_s3_client()
        raise StorageError(f"cannot {action}: {one_line(error)}") from error
