// The whole view of one sweep. `show` takes what data.py makes, at first and again whenever the sweep has gone on.

const HINT = [
  "Point at a trial for its settings. Click it for the sweep file that repeats it. Drag to zoom.",
  "Large marks are on the front, a ring is a method's winner, and hollow marks are outside the limits.",
];

class ParetoView {
  constructor(host, theme = "light") {
    Object.assign(this, { host, theme, data: null, choices: null, panels: new Map() });
    this.controls = element("div", { className: "controls" });
    this.charts = element("div", { className: "panels" });
    this.details = element("aside", { className: "details" });
    host.classList.add("pareto");
    host.replaceChildren(this.controls, element("div", { className: "body" }, this.charts, this.details));
  }

  // Resolves once the charts exist.
  show(data, theme = this.theme) {
    Object.assign(this, { data, theme });
    this.host.dataset.theme = theme;
    this.choices ??= firstChoices(data);
    fitChoices(this.choices, data);
    const labels = [data.methods, data.scenarios].map((entries) => entries.map(({ label }) => label));
    const offered = [theme, labels, data.metrics, data.objectives, data.limits, data.seeds];
    refill(this.controls, offered, () => controls(data, this.choices, theme, () => this.draw()));
    return this.draw();
  }

  draw() {
    const { data, choices, panels } = this;
    for (const [key, panel] of panels) {
      if (data.scenarios.some((scenario) => scenario.key === key)) continue;
      panel.chart?.remove();
      panel.element.remove();
      panels.delete(key);
    }
    const drawn = data.scenarios.map(({ key, label }, index) => {
      if (!panels.has(key)) panels.set(key, new Panel((id) => this.select(id)));
      const panel = panels.get(key);
      if (this.charts.children[index] !== panel.element) {
        this.charts.insertBefore(panel.element, this.charts.children[index] ?? null);
      }
      panel.element.hidden = choices.hiddenScenarios.has(label);
      return !panel.element.hidden && panel.draw(data, choices, index, this.theme);
    });
    this.charts.classList.toggle("several", drawn.filter(Boolean).length > 1);
    this.drawDetails();
    return Promise.all(drawn);
  }

  select(id) {
    this.choices.selected = id;
    for (const panel of this.panels.values()) panel.chart?.select(id);
    this.drawDetails();
    const { top } = this.details.getBoundingClientRect();
    if (top > innerHeight) this.details.scrollIntoView({ block: "nearest" }); // a narrow window has it below the charts
  }

  drawDetails() {
    const { data } = this;
    const trial = data.trials.find(({ id }) => id === this.choices.selected);
    const shown = trial ? [trial, repeatFile(trial, data)] : null;
    refill(this.details, shown, () =>
      trial ? details(trial, data) : HINT.map((text) => element("p", { className: "quiet" }, text)),
    );
  }
}
