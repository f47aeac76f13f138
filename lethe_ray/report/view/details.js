// One trial: its tooltip, its metrics on each split, and the sweep file that repeats it.

function trialTitle(trial, data) {
  return `${data.methods[trial.method].label} #${trial.number}`;
}

// Returns [name, value as YAML] for every option, the searched ones first.
function optionsOf(trial, data) {
  const { searched, options } = data.methods[trial.method];
  const all = Object.entries({ ...options, ...trial.options });
  return [true, false].flatMap((wanted) => all.filter(([name]) => searched.includes(name) === wanted));
}

function settingsText(trial, data, { searched }) {
  const short = (text) => (/^-?\d+[.e]/.test(text) ? Number(Number(text).toPrecision(3)) : text);
  return optionsOf(trial, data)
    .filter(([name]) => data.methods[trial.method].searched.includes(name) === searched)
    .map(([name, text]) => `${name} ${short(text)}`)
    .join(", ");
}

// Joins the parts that repeat.py has formatted.
function repeatFile(trial, data) {
  return [
    `# Repeats trial ${trial.number} of this method. Run: lethe-ray sweep repeat.yaml\n`,
    `name: "${data.repeatName}${trial.id.slice(0, 8)}"\n`,
    data.scenarios[trial.scenario].yaml,
    data.methods[trial.method].yaml,
    ...optionsOf(trial, data).map(([name, text]) => `    ${name}: ${text}\n`),
    data.closings[trial.closing],
  ].join("");
}

function standingText(trial) {
  if (trial.status !== "ok") return trial.status === "running" ? "not finished" : trial.status;
  return trial.winner ? "its method's winner" : trial.withinLimits ? "" : "outside the limits";
}

function testSeeds(trial) {
  return trial.finalRuns.filter((status) => status === "ok").length;
}

function tooltip(trial, scene, data) {
  const seeds = counted(testSeeds(trial), "seed");
  const values = [scene.y, scene.x].map((axis) => `${axis.name} ${metricText(axis, axis.of(trial))}`);
  return [
    element("div", {}, element("b", {}, trialTitle(trial, data)), " ", standingText(trial)),
    element("div", {}, `On ${scene.split}${scene.split === "test" ? `, over ${seeds}` : ""}: ${values.join(", ")}`),
    element("div", {}, element("b", {}, settingsText(trial, data, { searched: true }))),
    element("div", { className: "quiet" }, settingsText(trial, data, { searched: false })),
  ];
}

function metricsTable(trial, data) {
  const splits = ["validation", "test"].filter((split) => trial[split]);
  const seeds = { validation: data.seeds.validation.length, test: testSeeds(trial) };
  const rows = data.metrics
    .map((metric, index) => [metric, splits.map((split) => metricText(metric, trial[split][index]))])
    .filter(([, cells]) => cells.some(Boolean))
    .map(([metric, cells]) => [element("span", { title: metric.description }, metric.name), ...cells]);
  const columns = splits.map((split) => [`${split}, ${counted(seeds[split], "seed")}`, "number"]);
  return rows.length > 0 && table([["metric"], ...columns], rows);
}

function details(trial, data) {
  const yaml = repeatFile(trial, data);
  const listing = element("pre", { tabIndex: 0 }, yaml);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(listing);
    // A page that is served over plain HTTP from another machine has no `navigator.clipboard`.
    const copied = await (navigator.clipboard?.writeText(yaml) ?? Promise.reject()).then(
      () => true,
      () => document.execCommand("copy"),
    );
    copy.textContent = copied ? "Copied" : "Press Ctrl-C";
  });
  const href = `data:application/yaml;charset=utf-8,${encodeURIComponent(yaml)}`;
  const link = element("a", { href, download: "repeat.yaml" }, "Download repeat.yaml");
  const about = [data.scenarios.length > 1 && data.scenarios[trial.scenario].label, standingText(trial)];
  return [
    element("h4", {}, trialTitle(trial, data)),
    element("p", { className: "quiet" }, about.filter(Boolean).join(" · ")),
    trial.error !== null && element("p", { className: "problem" }, trial.error),
    element("p", { className: "actions" }, copy, link),
    listing,
    metricsTable(trial, data),
  ];
}
