"""The parts of the sweep file that repeats one trial.

A page without a server has to offer this file for each of 10,000 trials. So the parts that trials share are sent once,
and `repeatFile` in details.js joins them. Every value is formatted here, because JavaScript cannot tell 1.0 from 1.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from lethe_ray.storage.records import Manifest, MethodEntry, ScenarioEntry
from lethe_ray.tuning.results import Trial

_PLAIN = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z/][A-Za-z0-9_./-]*")


def to_yaml(value: Any) -> str:
    """Return a JSON-like value as one line of YAML 1.2. ruamel.yaml would take many seconds over a large sweep."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{to_yaml(str(key))}: {to_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_yaml, value)) + "]"
    return _text(value) if isinstance(value, str) else json.dumps(value)


@lru_cache(maxsize=1024)  # trials share the names of their options
def _text(value: str) -> str:
    if _PLAIN.fullmatch(value):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in quoted)


def scenario_part(entry: ScenarioEntry, storage: str) -> str:
    """Return the `storage` and `scenario` sections. The sweep's own storage already has the reference models."""
    settings = "".join(f"  {to_yaml(key)}: {to_yaml(value)}\n" for key, value in entry.settings.items())
    return f"storage: {to_yaml(storage)}\nscenario:\n{settings}"


def method_part(method: MethodEntry) -> str:
    """Return the start of the `methods` section, which the trial's options follow."""
    module, own, _ = method.type.partition(":")
    advice = (
        f"    # Save this file where it finds {to_yaml(module)}, unchanged since the sweep: beside the\n"
        "    # sweep's own file, or in this method's folder under best/, which keeps a copy.\n"
    )
    return f"methods:\n  {to_yaml(method.label)}:\n{advice if own else ''}    type: {to_yaml(method.type)}\n"


def closing_part(trial: Trial, manifest: Manifest) -> str:
    """Return the objectives, the seeds and the resources that the trial's metrics depend on.

    The final seeds are kept only if the trial has run on them. The limits are left out, so that any trial is exported.
    """
    sections: dict[str, Any] = {
        "search": {"objectives": manifest.objectives},
        "seeds": manifest.seeds | ({} if trial.in_phase("final") else {"final": []}),
    }
    if manifest.own_metric_names:
        sections["metrics"] = manifest.own_metric_names
    if environment := trial.runs[0].environment:  # a run that failed has none
        precision = manifest.precision_to_repeat(trial.runs[0])
        resources = {"cpus_per_trial": environment.get("threads", 1), "precision": precision}
        if environment.get("device") == "cpu":
            resources["gpus_per_trial"] = 0
        if (manifest.resources or {}).get("runner") == "local":
            resources["runner"] = "local"
        if environment.get("workers", 1) != 1:
            resources["workers_per_trial"] = environment["workers"]
        sections["resources"] = resources
    return "".join(f"{name}: {to_yaml(section)}\n" for name, section in sections.items())
