"""Reports how far a long pass over files has come."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")
_FIRST_SECONDS, _LONGEST_SECONDS = 3, 30


def with_progress(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and log their count at growing intervals. A pass of under three seconds logs nothing."""
    pause: float = _FIRST_SECONDS
    due = time.monotonic() + pause
    for done, item in enumerate(items):
        if (now := time.monotonic()) >= due:
            logger.info("%s: %s%s", title, f"{done:,}", f" of {total:,}" if total else " so far")
            pause = min(1.5 * pause, _LONGEST_SECONDS)
            due = now + pause
        yield item
