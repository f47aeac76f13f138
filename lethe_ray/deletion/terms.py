"""What a user asks of a request, besides its inputs and its sweep."""

import math
import time
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethe_ray.deletion.search import Search
from lethe_ray.errors import InputError

BUDGET = 10.0
_LONGEST_SUBJECT = 500


@dataclass(frozen=True)
class Terms:
    budget: float | None = None
    strict: bool = False
    subject: str | None = None
    key: Ed25519PrivateKey | None = None
    keep_weights: bool = False
    address: str | None = None
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.budget is not None and not (math.isfinite(self.budget) and self.budget > 0):
            raise InputError(f"--budget {self.budget}: use a number of passes above 0, such as {BUDGET:g}.")
        text = self.subject
        if text is not None and not (
            text.strip() and len(text) <= _LONGEST_SUBJECT and " ".join(text.split()).isprintable()
        ):
            raise InputError(f"--subject {text[:40]!a}: use 1 to {_LONGEST_SUBJECT} characters of visible text.")

    def check_fits(self, search: Search) -> None:
        if search.is_wanted and self.budget is not None:
            raise InputError("--budget: limits steering, and --trials or --set asks for a search. Remove one of them.")
        if self.address and not search.is_wanted:
            raise InputError(
                "--address: is for a search, and steering runs in this process. Add --trials, or remove it."
            )
