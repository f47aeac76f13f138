// What a scenario's chart shows under the user's choices: the points, the front, the references and the counts.

const TRIAL_NUMBER = { name: "trial number", description: "Counted within each method.", decimals: 0, aim: "min" };

// Returns the indices of the rows that no other row dominates, in order of their costs. Equal rows are all kept.
function paretoFront(costs) {
  const compare = (one, other) => {
    const index = one.findIndex((cost, column) => cost !== other[column]);
    return index < 0 ? 0 : one[index] - other[index];
  };
  const dominates = (one, other) => one.every((cost, column) => cost <= other[column]) && compare(one, other) < 0;
  const kept = [];
  // Whatever dominates a row sorts before it. With two columns, the last row kept is the only possible rival.
  for (const index of [...costs.keys()].sort((one, other) => compare(costs[one], costs[other]))) {
    const rivals = costs[index].length === 2 ? kept.slice(-1) : kept;
    if (!rivals.some((rival) => dominates(costs[rival], costs[index]))) kept.push(index);
  }
  return kept;
}

// Returns a metric with `of`, which reads it from a trial, and `mark`, which reads it from a reference model.
function readerOf(data, split, name) {
  const index = data.metrics.findIndex((metric) => metric.name === name);
  if (index < 0) return { ...TRIAL_NUMBER, of: (trial) => (trial[split] ? trial.number : null), mark: () => null };
  const metric = data.metrics[index];
  // A reference model's cost is that of training it, which is of another kind and would stretch the axis.
  const mark = (values) => (metric.cost ? null : (values?.[index] ?? null));
  return { ...metric, of: (trial) => trial[split]?.[index] ?? null, mark };
}

// Returns the front's trials, or a sentence that says why there can be none.
function frontOf(trials, criteria, references, data, choices) {
  if (choices.split === "test") return "Fronts are drawn on validation only.";
  for (const { name, aim, mark } of criteria) {
    if (!aim) return `To see a front, choose which way ${name} is better.`;
    if (aim === "match" && mark(references.target) === null) {
      return `There is no front, because ${data.roles.target} has no ${name} to compare with.`;
    }
  }
  const cost = (trial, { aim, of, mark }) =>
    aim === "match" ? Math.abs(of(trial) - mark(references.target)) : aim === "max" ? -of(trial) : of(trial);
  const eligible = trials.filter(
    (trial) => (trial.withinLimits || !choices.limits) && criteria.every(({ of }) => of(trial) !== null),
  );
  const costs = eligible.map((trial) => criteria.map((criterion) => cost(trial, criterion)));
  return paretoFront(costs).map((index) => eligible[index]);
}

function sceneOf(data, choices, scenarioIndex) {
  const { split } = choices;
  const references = data.scenarios[scenarioIndex][split];
  const [x, y] = [choices.x, choices.y].map((axis) => ({ ...readerOf(data, split, axis.name), ...axis }));
  const trials = data.trials.filter(
    (trial) =>
      trial.scenario === scenarioIndex &&
      !choices.hiddenMethods.has(data.methods[trial.method].label) &&
      (split === "validation" || trial.finalRuns.length > 0),
  );
  const measured = trials.filter((trial) => x.of(trial) !== null && y.of(trial) !== null);
  const criteria = choices.frontOf === "axes" ? [y, x] : data.objectives.map((name) => readerOf(data, split, name));
  const found = frontOf(trials, criteria, references, data, choices);
  const [front, noFront] = Array.isArray(found) ? [found, null] : [[], found];
  const members = new Set(front);
  const points = measured
    .map((trial) => ({ trial, x: x.of(trial), y: y.of(trial), onFront: members.has(trial) }))
    .filter((point) => (point.x > 0 || !x.log) && (point.y > 0 || !y.log));
  const statuses = trials.flatMap((trial) => (split === "test" ? trial.finalRuns : trial.status));
  const count = (status) => statuses.filter((one) => one === status).length;
  const counts = {
    "on the front": front.length,
    "outside the limits": trials.filter((trial) => trial.validation && !trial.withinLimits).length,
    [split === "test" ? "of their runs diverged" : "diverged"]: count("diverged"),
    [split === "test" ? "of their runs failed" : "failed"]: count("failed"),
    "not finished": count("running"),
    "without these metrics": trials.filter((trial) => trial[split]).length - measured.length,
    "not above 0, so off the log axis": measured.length - points.length,
  };
  // Only where both axes decide the front, each in one direction, does it form a staircase.
  const staircase = choices.frontOf === "axes" && x.aim !== "match" && y.aim !== "match";
  return { split, x, y, trials, points, criteria, front, noFront, staircase, references, counts };
}
