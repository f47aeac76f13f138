// Helpers for elements and text. Text enters the page only as text nodes, so a label or an option's value cannot become markup.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

// Lets a list of children hold nested lists, and `condition && child`.
function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

// Rebuilds an element only if what it shows has changed, so that an update closes no menu and drops no focus.
function refill(host, shown, makeChildren) {
  const signature = JSON.stringify(shown);
  if (host.signature === signature) return;
  host.signature = signature;
  host.replaceChildren(...present(makeChildren()));
}

function dropdown(name, choices, chosen, onChoice) {
  const options = choices.map(([value, text, title = ""]) =>
    element("option", { value, title, selected: value === chosen }, text),
  );
  return element("select", { name, onchange: (event) => onChoice(event.target.value) }, options);
}

function checkbox(name, checked, onChoice, ...label) {
  const box = element("input", { type: "checkbox", name, checked, onchange: () => onChoice(box.checked) });
  return element("label", {}, box, label);
}

function button(text, onclick) {
  return element("button", { type: "button", onclick }, text);
}

// `columns` has a [title, class name] for each column, and `rows` has a list of cells for each row.
function table(columns, rows) {
  const line = (tag, cells) =>
    element("tr", {}, cells.map((cell, index) => element(tag, { className: columns[index][1] ?? "" }, cell)));
  const head = element("thead", {}, line("th", columns.map(([title]) => title)));
  return element("table", {}, head, element("tbody", {}, rows.map((cells) => line("td", cells))));
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function metricText(metric, value) {
  return value == null ? "" : value.toFixed(metric.decimals);
}
