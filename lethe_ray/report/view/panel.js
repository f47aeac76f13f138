// One scenario: its chart, its counts, and the tables of its front and of its trials that went wrong.

const MOST_ROWS = 200;

function countsText({ split, trials, counts, noFront }) {
  const parts = Object.entries(counts).filter(([, count]) => count > 0);
  const listed = parts.map(([what, count]) => `${count.toLocaleString("en")} ${what}`).join(", ");
  const total = counted(trials.length, split === "test" ? "winner" : "trial");
  return `${total} on ${split}${listed && ": "}${listed}. ${noFront ?? ""}`.trim();
}

// Also names the references that a log axis or a zoom leaves out of sight.
function referencesText({ x, y, references }, data) {
  const names = { untouched: data.roles.untouched, target: data.roles.target, noiseFloor: "noise floor" };
  const sentences = Object.entries(names).map(([role, name]) => {
    const axes = [y, x].filter((axis) => axis.mark(references[role]) !== null);
    const sign = role === "noiseFloor" ? "±" : ""; // it is a distance
    const values = axes.map((axis) => `${axis.name} ${sign}${metricText(axis, axis.mark(references[role]))}`);
    return values.length > 0 && `${name}: ${values.join(", ")}`;
  });
  return sentences.filter(Boolean).join(" · ");
}

class Panel {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.title = element("h4");
    this.counts = element("p", { className: "counts" });
    this.references = element("p", { className: "references quiet" });
    this.tooltip = element("div", { className: "tooltip", hidden: true });
    this.canvas = element("div", { className: "chart" });
    this.front = element("details", { className: "front", open: true });
    this.troubled = element("details", { className: "troubled" });
    this.zoomToFront = button("Zoom to the front", () => {
      this.chart.moveTo(this.chart.boundsAround(this.scene.points.filter(({ onFront }) => onFront)));
    });
    const zooms = [this.zoomToFront, button("Show all", () => this.chart.moveTo(this.chart.fitted))];
    const actions = element("span", { className: "actions" }, zooms);
    const heading = element("div", { className: "heading" }, this.counts, actions);
    const parts = [this.title, heading, this.canvas, this.references, this.front, this.troubled, this.tooltip];
    this.element = element("section", { className: "panel" }, parts);
    this.listen();
  }

  listen() {
    let pressed = null;
    const on = (type, listener) => this.canvas.addEventListener(type, listener, { capture: true });
    on("pointermove", (event) => this.hover(event.buttons ? [] : this.chart.trialsAt(event), event));
    on("pointerdown", (event) => (pressed = event));
    on("pointerup", (event) => {
      const dragged = !pressed || Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > 4;
      const trials = dragged || event.button !== 0 ? [] : this.chart.trialsAt(event);
      if (trials.length) this.onSelect(trials[(this.selectedAmong(trials) + 1) % trials.length].id);
      this.hover(trials, event);
    });
    this.canvas.addEventListener("pointerleave", () => this.hover([]));
    this.canvas.addEventListener("wheel", () => this.hover([]), { capture: true, passive: true });
  }

  selectedAmong(trials) {
    return trials.findIndex(({ id }) => id === this.choices.selected);
  }

  hover(trials, pointer) {
    this.tooltip.hidden = trials.length === 0;
    if (this.tooltip.hidden) return;
    const index = Math.max(0, this.selectedAmong(trials));
    const more = trials.length > 1 && `${index + 1} of ${trials.length} on this spot. Each click takes the next.`;
    this.tooltip.replaceChildren(...present([tooltip(trials[index], this.scene, this.data), more]));
    const beside = (at, size, room) => `${at + 14 + size < room ? at + 14 : Math.max(0, at - 14 - size)}px`;
    this.tooltip.style.left = beside(pointer.clientX, this.tooltip.offsetWidth, innerWidth - 20);
    this.tooltip.style.top = beside(pointer.clientY, this.tooltip.offsetHeight, innerHeight);
  }

  draw(data, choices, scenarioIndex, theme) {
    const scene = sceneOf(data, choices, scenarioIndex);
    Object.assign(this, { data, choices, scene });
    this.title.textContent = data.scenarios.length > 1 ? data.scenarios[scenarioIndex].label : "";
    this.counts.textContent = countsText(scene);
    this.references.textContent = referencesText(scene, data);
    this.zoomToFront.disabled = !scene.points.some(({ onFront }) => onFront);
    this.drawTables(scene, data);
    const axes = JSON.stringify([scene.split, scene.x.name, scene.x.log, scene.y.name, scene.y.log]);
    if (axes !== this.axes || theme !== this.chart.theme) {
      const zoom = axes === this.axes ? this.chart.zoom : null;
      this.chart?.remove();
      this.chart = new Chart(this.canvas.appendChild(element("div")), scene, theme, zoom);
      this.axes = axes;
    }
    return this.chart.draw(scene, data, choices.selected);
  }

  drawTables(scene, data) {
    const settings = (trial) => settingsText(trial, data, { searched: true });
    const onTest = scene.split === "test";
    const metrics = onTest ? [scene.y, scene.x] : scene.criteria;
    this.drawTable(
      this.front,
      onTest ? "The winners, on test" : "The front, on validation",
      onTest ? scene.trials : scene.front,
      [...metrics.map(({ name }) => [name, "number"]), ["searched settings"]],
      (trial) => [...metrics.map((metric) => metricText(metric, metric.of(trial))), settings(trial)],
    );
    this.drawTable(
      this.troubled,
      "Diverged and failed trials",
      scene.trials.filter(({ status }) => status === "diverged" || status === "failed"),
      [["status"], ["searched settings"], ["cause"]],
      (trial) => [trial.status, settings(trial), trial.error ?? ""],
    );
  }

  drawTable(host, title, trials, columns, cellsOf) {
    const rows = trials.slice(0, MOST_ROWS).map((trial) => [trial.id, trialTitle(trial, this.data), ...cellsOf(trial)]);
    const cut = trials.length > rows.length ? ` (the first ${MOST_ROWS} of ${trials.length.toLocaleString("en")})` : "";
    host.hidden = rows.length === 0;
    refill(host, [title, cut, columns, rows], () => {
      const cells = rows.map(([id, name, ...rest]) => [button(name, () => this.onSelect(id)), ...rest]);
      return [element("summary", {}, title + cut), table([["trial"], ...columns], cells)];
    });
  }
}
