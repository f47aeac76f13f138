"""Searches for one method's best options in one scenario."""

from collections.abc import Sequence
from statistics import fmean

from lethe_ray.config.plan import MethodSearchSpec
from lethe_ray.config.space import Point
from lethe_ray.errors import BadValue
from lethe_ray.scenarios.base import Scenario
from lethe_ray.storage.records import Manifest, Phase, Record, Value
from lethe_ray.training.seeds import derive_seed
from lethe_ray.tuning.history import History
from lethe_ray.tuning.jobs import TrialConfig
from lethe_ray.tuning.results import Trial, pick_winner
from lethe_ray.tuning.study import Study


class MethodSearch:
    """The trials of one method in one scenario. It asks the study for configs, and tracks the best trial."""

    def __init__(
        self, scenario: Scenario, method_spec: MethodSearchSpec, sampler: str, manifest: Manifest, history: History
    ) -> None:
        self.scenario = scenario.key
        self._epochs = scenario.epochs
        self.method_spec = method_spec
        self.configs: dict[str, TrialConfig] = {}
        self.open: dict[str, TrialConfig] = {}
        """The configs that still lack a run on some search seed."""
        self.typical_epochs = fmean(map(scenario.epochs, method_spec.space.samples()))
        self._manifest = manifest
        self._budget = method_spec.budget
        self._data_parallel = method_spec.type.data_parallel
        self._runs: dict[str, dict[tuple[Phase, int], Record]] = {}
        self.trials: dict[str, Trial] = {}
        self.best: Trial | None = None
        own, set_aside = (
            [record for record in records if (record.scenario, record.method) == (scenario.key, method_spec.label)]
            for records in (history.adopted, history.set_aside)
        )
        # Trials that are set aside keep their numbers, because they return if the file is changed back.
        self._numbers = {record.trial: record.number or 0 for record in set_aside + own}
        # A sampler seeded as at the last start would propose the same points again.
        seed = derive_seed(*manifest.seeds["search"], len({record.trial for record in own}))
        self._study = Study(method_spec.space, sampler, method_spec.budget, manifest.objectives, manifest.require, seed)
        for record in sorted(own, key=lambda record: record.number or 0):
            assert record.trial is not None
            if record.trial not in self.configs:
                options = method_spec.space.method.parse(record.params)
                config = self._add_config(record.trial, record.number or 0, options.model_dump(), self._epochs(options))
                self._study.add(self._point(config))
            if record.status != "failed":  # a failed run is tried again at each start
                self.add(record)

    @property
    def unproposed(self) -> int:
        return max(0, self._budget - len(self.configs))

    @property
    def settled(self) -> bool:
        return not self.open and not self.unproposed

    def try_first(self, points: Sequence[Point]) -> None:
        self._study.try_first(points)

    def propose(self) -> TrialConfig | None:
        point = self._study.ask()
        if point is None:
            self._budget = len(self.configs)
            return None
        try:
            with self.method_spec.type.wrap_user_errors("failed on its options"):
                options = self.method_spec.space.build(point)
            params, epochs = options.model_dump(), self._epochs(options)
        except BadValue:  # A user's rule may refuse a point inside a range. Its job fails with that refusal.
            params, epochs = self.method_spec.space.fixed | point, 1
        trial = self.method_spec.trial_id(params)
        number = self._numbers.setdefault(trial, max(self._numbers.values(), default=-1) + 1)
        return self._add_config(trial, number, params, epochs)

    def add(self, record: Record) -> None:
        assert record.trial is not None
        self._runs[record.trial][record.phase, record.seed] = record
        trial = self.trials[record.trial] = Trial.of(self._runs[record.trial].values(), self._manifest)
        # All trials are compared again only if the best one has changed, so a run costs the same in a long sweep.
        compared = [trial] if self.best is None else [self.best, trial]
        changed = self.best is not None and self.best.id == trial.id
        self.best = pick_winner(self.trials.values() if changed else compared, self._manifest)
        if record.trial in self.open and not self.missing_seeds(self.open[record.trial], "search"):
            config = self.open.pop(record.trial)
            assert trial.status is not None
            self._study.tell(self._point(config), trial.status, trial.metrics)

    def missing_seeds(self, config: TrialConfig, phase: Phase) -> list[int]:
        return [seed for seed in self._manifest.seeds[phase] if (phase, seed) not in self._runs[config.id]]

    def is_beaten(self, run: Record) -> bool:
        """Return whether the run belongs to a complete trial of this search that is not the best."""
        trial = self.trials.get(run.trial or "")
        own = (run.scenario, run.method) == (self.scenario, self.method_spec.label)
        return own and trial is not None and trial.status is not None and trial is not self.best

    def _point(self, config: TrialConfig) -> Point:
        return {name: config.params[name] for name in self.method_spec.space.searched}

    def _add_config(self, trial: str, number: int, params: dict[str, Value], epochs: int) -> TrialConfig:
        spec = self.method_spec
        config = TrialConfig(spec.label, spec.type, trial, number, params, epochs, self._data_parallel)
        self.configs[config.id] = self.open[config.id] = config
        self._runs[config.id] = {}
        return config
