"""Whether `torch.compile` works here. It builds code at run time, with tools that pip does not install."""

from functools import cache

import torch

COMPILER_REMEDY = (
    "Compiling needs a C and C++ compiler and Python.h on every worker (on Debian or Ubuntu, the packages "
    "build-essential and python3-dev). Install them, or set resources.compile to false."
)


@cache
def compiler_problem(device: torch.device) -> str | None:
    """Compiles and runs a small function, once in each process. Returns why that failed, if it did."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing tool has an error of its own
        return cause_of(error)
    return None


def cause_of(error: BaseException) -> str:
    """The first paragraph of one of torch's errors, on one line. The rest is advice on debugging torch."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:300].rstrip(".") or type(error).__name__
