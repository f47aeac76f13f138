"""Fixes each scenario's training precision before a sweep starts, so that its records and references do not mix two.

A fixed precision is part of a scenario's keys. The plain keys, which all sweeps of the first release have, stand for
fp32 or for whatever `auto` picks on a GPU.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lethe_ray.config.plan import Plan
from lethe_ray.errors import CorruptFileError
from lethe_ray.scenarios.base import Scenario
from lethe_ray.storage.records import Precision, Record
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.precision import DTYPES, cpu_has_bf16


def fix_precisions(
    plan: Plan, scenarios: Mapping[str, Scenario], records: Sequence[Record], *, on_this_cpu: bool
) -> tuple[dict[str, Scenario], list[str]]:
    """Return the scenarios by label, and notes that tell the user what was chosen.

    `records` are all those in the sweep's folder, oldest first. Unless the jobs run `on_this_cpu`, the driver cannot
    know their processors, so a new sweep leaves `auto` to its workers.
    """
    previous = None
    with suppress(CorruptFileError):  # `History.read` reports it
        previous = plan.folder.load_manifest()
    listed = [entry.key for entry in previous.scenarios] if previous else []
    if (asked := plan.settings.resources.precision) != "auto":
        unstated = listed if previous and previous.resources is None else []
        fixed = {label: _as_asked(one, asked, records, unstated) for label, one in scenarios.items()}
        return fixed, _change_notes(scenarios, fixed, listed, asked)

    faster = {label for label, one in scenarios.items() if on_this_cpu and cpu_has_bf16() and one.gains_from_bf16()}
    known = [record.scenario for record in records] + listed
    begun = {label: found for label, one in scenarios.items() if (found := _as_begun(one, known))}
    cache, seed = ReferenceCache(plan.storage), plan.seeds["search"][0]
    stays_plain = any(
        begun[label].precision is None if label in begun else _has_only_plain_references(scenarios[label], seed, cache)
        for label in faster
    )
    fixed = {
        label: begun.get(label) or (one.in_precision("bf16") if label in faster and not stays_plain else one)
        for label, one in scenarios.items()
    }
    notes = []
    for label, scenario in fixed.items():
        if scenario.precision == "bf16":
            reason = "in which this sweep began" if label in begun else "which this CPU supports and suits this model"
            notes.append(f"precision: auto trains in bf16, {reason}. Metrics are measured in fp32.")
        elif label in faster:
            notes.append(
                "precision: auto stays in fp32, to go with the stored results and reference models. "
                "resources.precision: bf16 should be faster on this CPU, but would train everything anew."
            )
    return fixed, list(dict.fromkeys(notes))


def _as_asked(scenario: Scenario, asked: Precision, records: Sequence[Record], unstated: Sequence[str]) -> Scenario:
    """Return the scenario in the precision asked for. It keeps its plain key if the records under that key match.

    `unstated` are the keys of a manifest that does not say which precision its sweep was started in.
    """
    own = [record.environment for record in records if record.scenario == scenario.key and record.environment]
    used = {environment.get("precision", "fp32") for environment in own}
    plain = asked in used if used else asked == "fp32" or scenario.key in unstated
    return scenario if plain else scenario.in_precision(asked)


def _change_notes(
    plain: Mapping[str, Scenario], fixed: Mapping[str, Scenario], last_keys: Sequence[str], asked: Precision
) -> list[str]:
    """Return a note if the sweep's last start had one of these scenarios in another precision."""
    for label, scenario in plain.items():
        others = {scenario.key, *(scenario.in_precision(one).key for one in DTYPES)} - {fixed[label].key}
        if others.intersection(last_keys):
            return [f"this sweep last ran in another precision. Those results do not count in {asked}."]
    return []


def _as_begun(scenario: Scenario, known_keys: Sequence[str]) -> Scenario | None:
    variants = {one.key: one for one in (scenario.in_precision("bf16"), scenario)}
    return next((variants[key] for key in known_keys if key in variants), None)


def _has_only_plain_references(scenario: Scenario, seed: int, cache: ReferenceCache) -> bool:
    """Return whether the cache has this scenario's reference models under their plain keys, and not in bf16."""
    plain, in_bf16 = (
        any(cache.has(reference.key) for reference in one.references(seed))
        for one in (scenario, scenario.in_precision("bf16"))
    )
    return plain and not in_bf16
