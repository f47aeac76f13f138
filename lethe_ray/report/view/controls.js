// The user's choices, and the form that sets them. They name metrics, methods and scenarios, so they outlast updates.

const SCENARIOS_AT_FIRST = 6;

function axisChoice(data, name) {
  return { name, aim: readerOf(data, "validation", name).aim, log: false };
}

function firstChoices(data) {
  return {
    y: axisChoice(data, data.objectives[0]),
    x: axisChoice(data, data.objectives[1] ?? TRIAL_NUMBER.name),
    split: "validation",
    frontOf: "axes",
    limits: true,
    hiddenMethods: new Set(),
    hiddenScenarios: new Set(data.scenarios.slice(SCENARIOS_AT_FIRST).map(({ label }) => label)),
    selected: null,
  };
}

// A sweep that was started again with another file may no longer have what was chosen.
function fitChoices(choices, data) {
  const names = [TRIAL_NUMBER, ...data.metrics].map(({ name }) => name);
  for (const side of ["x", "y"]) {
    if (!names.includes(choices[side].name)) choices[side] = firstChoices(data)[side];
  }
  if (!data.seeds.test.length) choices.split = "validation";
  if (data.scenarios.length === 1) choices.hiddenScenarios.clear();
}

function limitText({ name, min, max }) {
  return [min !== null && `${name} ≥ ${min}`, max !== null && `${name} ≤ ${max}`].filter(Boolean).join(", ");
}

function swatch(method, theme) {
  const mark = element("span", { className: `swatch ${method.marker}` });
  mark.style.background = methodColour(method, theme);
  return mark;
}

function group(title, ...children) {
  return element("fieldset", {}, element("legend", {}, title), children);
}

function axisControls(side, title, data, choices, changed) {
  const metrics = [...data.metrics, TRIAL_NUMBER].map(({ name, description }) => [name, name, description]);
  const directions = ["min", "max", ...(data.roles.target ? ["match"] : [])];
  const aims = [...directions.map((aim) => [aim, aimText(aim, data)]), ["", "no aim"]];
  const aim = dropdown(`${side}-aim`, aims, choices[side].aim ?? "", (value) => {
    choices[side].aim = value || null;
    changed();
  });
  const setLog = (log) => {
    choices[side].log = log;
    changed();
  };
  const log = checkbox(`${side}-log`, choices[side].log, setLog, "log");
  const metric = dropdown(side, metrics, choices[side].name, (name) => {
    choices[side] = axisChoice(data, name);
    aim.value = choices[side].aim ?? "";
    log.control.checked = false;
    changed();
  });
  metric.ariaLabel = title;
  aim.ariaLabel = `${title}: what is better`;
  return group(title, metric, aim, log);
}

function filterControls(title, entries, hidden, changed, mark = () => null) {
  const set = (label, shown) => (shown ? hidden.delete(label) : hidden.add(label));
  const boxes = entries.map((entry) => {
    const toggle = (shown) => {
      set(entry.label, shown);
      changed();
    };
    return checkbox(title.toLowerCase(), !hidden.has(entry.label), toggle, mark(entry), entry.label);
  });
  const setAll = (shown) => () => {
    entries.forEach(({ label }, index) => set(label, (boxes[index].control.checked = shown)));
    changed();
  };
  const made = group(title, boxes, entries.length > 2 && [button("All", setAll(true)), button("None", setAll(false))]);
  made.className = "filter";
  return made;
}

function controls(data, choices, theme, changed) {
  const setter = (key) => (value) => {
    choices[key] = value;
    changed();
  };
  const splits = [["validation", "validation: every trial"]];
  if (data.seeds.test.length) splits.push(["test", "test: the winners, on fresh seeds"]);
  const fronts = [["axes", "of the two axes"], ["objectives", `of ${data.objectives.join(", ")}`]];
  const limits = `within ${data.limits.map(limitText).join(", ")}`;
  return [
    axisControls("y", "Vertical axis", data, choices, changed),
    axisControls("x", "Horizontal axis", data, choices, changed),
    group("Measured on", dropdown("split", splits, choices.split, setter("split"))),
    group(
      "Front",
      dropdown("front", fronts, choices.frontOf, setter("frontOf")),
      data.limits.length > 0 && checkbox("limits", choices.limits, setter("limits"), limits),
    ),
    filterControls("Methods", data.methods, choices.hiddenMethods, changed, (method) => swatch(method, theme)),
    data.scenarios.length > 1 && filterControls("Scenarios", data.scenarios, choices.hiddenScenarios, changed),
  ];
}
