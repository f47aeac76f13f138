"""Decides which stored records still fit a sweep, and archives the tables that are out of date."""

import itertools
import logging
import time
from dataclasses import dataclass, field

from lethe_ray.config.plan import Plan
from lethe_ray.errors import CorruptFileError
from lethe_ray.storage.records import TABLE_FILES, Manifest, Record, SweepFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """The stored records, split into those that this start adopts and those that it sets aside."""

    adopted: list[Record]
    set_aside: list[Record]
    supersedes: bool
    """Whether the tables now in the folder show results that the next ones will not."""
    carried_over: dict[str, int] = field(default_factory=dict)
    """For each method whose search space has changed, how many of its earlier trials lie in the new one."""
    borrowed: dict[str, str] = field(default_factory=dict)
    """The trials that earlier starts took from other sweeps, as in the manifest."""

    @classmethod
    def read(cls, plan: Plan, manifest: Manifest, records: list[Record]) -> "History":
        scenarios = {entry.key for entry in manifest.scenarios}
        method_specs = {(one.label, one.type.name, one.type.code): one for one in plan.method_specs}

        def fits(record: Record) -> bool:
            if record.scenario not in scenarios or record.seed not in manifest.seeds[record.phase]:
                return False
            if record.trial is None:
                return True
            method_spec = method_specs.get((record.method, record.type, record.code))
            return method_spec is not None and method_spec.space.locate(record.params) is not None

        adopted = [record for record in records if fits(record)]
        adopted_ids = {record.id for record in adopted}
        set_aside = [record for record in records if record.id not in adopted_ids]
        try:
            previous = plan.folder.load_manifest()
        except CorruptFileError as error:
            logger.warning("%s. It is written again.", error)
            return cls(adopted, set_aside, supersedes=bool(set_aside))
        if previous is None:
            return cls(adopted, set_aside, supersedes=False)
        spaces = [(method.label, method.type, method.searched) for method in previous.methods]
        carried_over = {
            method.label: count
            for method in manifest.methods
            if (method.label, method.type, method.searched) not in spaces
            and (count := len({record.trial for record in adopted if record.method == method.label}))
        }
        reranked = bool(adopted) and previous.rules != manifest.rules
        supersedes = reranked or any(map(previous.covers, set_aside))
        return cls(adopted, set_aside, supersedes, carried_over, previous.borrowed)


def archive(folder: SweepFolder) -> str:
    """Move the tables and exports to `earlier/<time>/`, and return that location. Records stay where they are."""
    stamp = time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime())
    names = (stamp if attempt == 1 else f"{stamp}-{attempt}" for attempt in itertools.count(1))
    earlier = folder.root / "earlier"
    target = earlier / next(name for name in names if not earlier.exists(name))
    files = [file for file in TABLE_FILES if folder.root.exists(file)]
    files += [
        f"{part}/{file}" for part in ("best", "explain", "audit", "figures") for file in (folder.root / part).files()
    ]
    for file in files:
        target.write(file, folder.root.read(file))
    for file in files:
        folder.root.remove(file)
    return target.location
