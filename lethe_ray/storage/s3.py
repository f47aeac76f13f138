"""Objects under an S3 prefix. S3 shows an object only once it is whole, and calls are retried during an outage."""

import os
import time
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import fsspec

from lethe_ray.errors import InputError, StorageError, one_line

T = TypeVar("T")
ADDRESS_VARIABLES = "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"
"""The variables that locate the storage. They hold no secret."""
OUTAGE_VARIABLE = "LETHE_RAY_OUTAGE_SECONDS"
_BRIEF_RETRY_SECONDS = 2


class Bucket:
    def __init__(self, location: str, retries: bool, failing_since: dict[str, float]) -> None:
        self._location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._retries, self._failing_since = retries, failing_since

    def exists(self, name: str) -> bool:
        return bool(self._retried("read", name, lambda s3, path: s3.exists(path)))

    def read(self, name: str) -> bytes:
        # One request, since ranges fetched side by side could come from two versions of the object.
        return bytes(self._retried("read", name, lambda s3, path: s3.cat_file(path, max_concurrency=1)))

    def write(self, name: str, content: bytes) -> None:
        self._retried("write", name, lambda s3, path: s3.pipe_file(path, content))

    def create(self, name: str, content: bytes) -> bool:
        attempts = 0

        def put(s3: Any, path: str) -> bool:
            nonlocal attempts
            attempts += 1
            try:
                if not s3.exists(path):  # some servers ignore the condition
                    s3.pipe_file(path, content, mode="create")
                    return True
            except OSError as error:
                if _status(error) == 501:  # and some refuse it
                    s3.pipe_file(path, content)
                    return True
                if _status(error) != 412:
                    raise
            return attempts > 1 and s3.cat_file(path) == content  # an attempt may have lost only its answer

        return self._retried("write", name, put)

    def files(self) -> list[str]:
        return list(self.tags())

    def tags(self) -> dict[str, str]:
        """Return the ETag of each object, by its path."""
        tags: dict[str, str] = {}
        request = {"Bucket": self._bucket, "Prefix": self._prefix}
        while True:
            page = self._retried("list", "", lambda s3, _: s3.call_s3("list_objects_v2", **request))
            objects = (entry for entry in page.get("Contents", ()) if not entry["Key"].endswith("/"))
            tags |= {entry["Key"].removeprefix(self._prefix): entry.get("ETag", "") for entry in objects}
            if not page.get("IsTruncated"):
                return tags
            request["ContinuationToken"] = page["NextContinuationToken"]

    def remove(self, name: str) -> None:
        self._retried("remove", name, lambda s3, path: s3.rm_file(path))

    def remove_partial_files(self, older_than: float) -> None:
        """Do nothing, since S3 has no partial objects."""

    def check(self, *, write: bool) -> None:
        """Raise `InputError` if the bucket is unusable. List first, since some servers create a bucket on a write."""
        request = {"Bucket": self._bucket, "Prefix": self._prefix, "MaxKeys": 1}
        outage_seconds()  # refuses a bad value now, and not in an outage
        try:
            self._retried("list", "", lambda s3, _: s3.call_s3("list_objects_v2", **request))
            if write:
                self.write(name := f".check-{uuid.uuid4().hex}", b"")
                self.remove(name)
        except StorageError as error:
            raise InputError(f"{error}. {self._advice(error.__cause__)}") from error

    def _advice(self, error: BaseException | None) -> str:
        if _status(error) == 404 or _is_malformed(error):
            return f"There is no bucket {self._bucket}. Create it, or correct its name."
        if _status(error) in (401, 403):
            return "The server refused these credentials. Check them, and that they may list, read, write and delete."
        if _lacks_credentials(error):
            return "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or an instance role."
        return "Check the address, the network and AWS_ENDPOINT_URL."

    def _retried(self, action: str, name: str, call: Callable[[Any, str], T]) -> T:
        path, began, pause = f"{self._location}/{name}", time.monotonic(), 0.25
        looked_up_again = False
        while True:
            try:
                result = call(s3_client(), path)
            except Exception as error:  # botocore's errors share no base class with OSError
                if action == "read" and isinstance(error, FileNotFoundError):
                    raise
                reset_s3_client()
                # The credentials may have appeared or changed since. S3 answers an expired token with 400.
                if (_lacks_credentials(error) or _status(error) in (400, 401, 403)) and not looked_up_again:
                    looked_up_again = True
                    continue
                since = self._failing_since.setdefault(self._bucket, began) if self._retries else began
                waited = time.monotonic() - since
                if not _is_transient(error) or waited >= (outage_seconds() if self._retries else _BRIEF_RETRY_SECONDS):
                    raise StorageError(f"cannot {action} {path}: {one_line(error).rstrip(':')}") from error
                time.sleep(pause)
                pause = min(2 * pause, 5)
            else:
                self._failing_since.pop(self._bucket, None)
                return result


def outage_seconds() -> float:
    text = os.environ.get(OUTAGE_VARIABLE, "600")
    if not text.isdecimal():
        raise InputError(f"{OUTAGE_VARIABLE} is {text!r}. Set it to a whole number of seconds.")
    return float(text)


def _response(error: BaseException | None) -> dict[str, Any]:
    """Return the server's answer, if it gave one. s3fs keeps botocore's error as the cause of its own."""
    response = getattr(error, "response", None) or getattr(error and error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}


def _status(error: BaseException | None) -> Any:
    return _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def _lacks_credentials(error: BaseException | None) -> bool:
    from botocore.exceptions import CredentialRetrievalError, NoCredentialsError, PartialCredentialsError

    return isinstance(error, NoCredentialsError | PartialCredentialsError | CredentialRetrievalError)


def _is_malformed(error: BaseException | None) -> bool:
    from botocore.exceptions import ParamValidationError

    return isinstance(error, ParamValidationError)


def _is_transient(error: Exception) -> bool:
    status = _status(error)
    if status is None:
        return not (isinstance(error, ValueError | TypeError) or _is_malformed(error))
    timed_out = _response(error).get("Error", {}).get("Code") == "RequestTimeout"
    return status >= 500 or status in (408, 409, 429) or timed_out


def s3_client() -> Any:
    return _connected(os.getpid(), tuple(sorted(pair for pair in os.environ.items() if pair[0].startswith("AWS_"))))


def reset_s3_client() -> None:
    """Drop the cached client. It keeps the credentials that it first found, even if it found none."""
    _connected.cache_clear()


@lru_cache(maxsize=1)
def _connected(process: int, environment: object) -> Any:
    """Create a client without retries, which would multiply with ours. The arguments are only the cache's key."""
    config = fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | {"retries": {"total_max_attempts": 1}}
    filesystem = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True, config_kwargs=config)
    filesystem.retries = 1
    return filesystem
