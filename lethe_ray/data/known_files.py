"""Remembers between starts what was learned from files, so that unchanged ones are not read for it again.

It is a cache of hashes and image sizes, and holds neither names nor pixels.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from lethe_ray.data.cache import cache_folder

_FILE = "known_files_1.sqlite"


def recall(keys: Sequence[str | None]) -> list[Any]:
    """Return the value of each key, or `None`."""
    values: list[Any] = [None] * len(keys)
    with suppress(sqlite3.Error, OSError), _database() as database:
        for index, key in enumerate(keys):
            if key and (row := database.execute("SELECT value FROM known WHERE key = ?", [_hashed(key)]).fetchone()):
                values[index] = json.loads(row[0])
    return values


def remember(values: Mapping[str, Any]) -> None:
    """Store the values. A cache that cannot be written only costs time."""
    with suppress(sqlite3.Error, OSError), _database() as database:
        rows = ((_hashed(key), json.dumps(value)) for key, value in values.items())
        database.executemany("INSERT OR REPLACE INTO known VALUES (?, ?)", rows)


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / _FILE)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS known (key BLOB PRIMARY KEY, value TEXT) WITHOUT ROWID")
        yield database


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()[:16]
