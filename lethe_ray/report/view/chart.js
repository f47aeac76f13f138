// One scenario's scatter plot, drawn by BokehJS. The plot and the user's zoom survive updates of the data.

const THEMES = {
  light: { ink: "#1c2329", quiet: "#55616b", grid: "#e8ecef", paper: "#ffffff" },
  dark: { ink: "#f1f3f4", quiet: "#b8c0c7", grid: "#454545", paper: "#303030" },
};
const REACH_PIXELS = 12;

function methodColour(method, theme) {
  if (theme === "light") return method.colour;
  const channels = method.colour.match(/\w\w/g).map((digits) => Math.round(0.7 * parseInt(digits, 16) + 0.3 * 255));
  return `rgb(${channels.join(", ")})`;
}

function aimText(aim, data) {
  return { min: "lower is better", max: "higher is better", match: `nearer ${data.roles.target} is better` }[aim];
}

// Returns an interval around the values, with a margin.
function paddedRange(values, log) {
  const drawn = values.filter((value) => value !== null && (value > 0 || !log));
  const scaled = log ? drawn.map(Math.log) : drawn;
  const [low, high] = [Math.min, Math.max].map((pick) => (scaled.length ? scaled.reduce((a, b) => pick(a, b)) : 0));
  const margin = 0.08 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin].map((end) => (log ? Math.exp(end) : end));
}

class Chart {
  // `zoom` is what `zoom` gave for a former chart with the same axes, or null.
  constructor(host, scene, theme, zoom) {
    Object.assign(this, { host, theme, fitted: null, sources: {} });
    const { ink, quiet, grid, paper } = THEMES[theme];
    const [x0, x1, y0, y1] = zoom ?? [1, 2, 1, 2];
    this.plot = Bokeh.Plotting.figure({
      x_range: new Bokeh.Range1d({ start: x0, end: x1 }),
      y_range: new Bokeh.Range1d({ start: y0, end: y1 }),
      x_axis_type: scene.x.log ? "log" : "linear",
      y_axis_type: scene.y.log ? "log" : "linear",
      tools: ["box_zoom", "pan", "wheel_zoom", "reset", "save"],
      sizing_mode: "stretch_both",
      background_fill_color: paper,
      border_fill_color: paper,
      outline_line_color: grid,
    });
    if (!zoom) this.fitted = this.bounds;
    this.plot.toolbar.logo = null;
    this.plot.toolbar.active_drag = this.plot.toolbar.tools[0];
    for (const lines of [...this.plot.xgrid, ...this.plot.ygrid]) lines.grid_line_color = grid;
    for (const axis of [...this.plot.xaxes, ...this.plot.yaxes]) {
      axis.setv({ axis_label_text_color: ink, axis_label_text_font_style: "normal", major_label_text_color: quiet });
      axis.setv({ axis_line_color: quiet, major_tick_line_color: quiet, minor_tick_line_color: null });
      axis.formatter = new Bokeh.BasicTickFormatter({ power_limit_high: 7, power_limit_low: -5 });
    }
    const shade = { fill_color: quiet, fill_alpha: 0.18, line_color: null };
    const line = { line_color: quiet, line_width: 1.5, line_dash: { field: "dash" } };
    const marks = { marker: { field: "marker" }, line_color: { field: "edge" }, fill_color: { field: "fill" } };
    this.addLayer("noise y", "hstrip", ["y0", "y1"], shade);
    this.addLayer("noise x", "vstrip", ["x0", "x1"], shade);
    this.addLayer("trials", "scatter", ["x", "y"], { ...marks, size: 7, fill_alpha: 0.5, line_alpha: 0.7 });
    this.addLayer("lines y", "hspan", ["y"], line);
    this.addLayer("lines x", "vspan", ["x"], line);
    this.addLayer("references", "scatter", ["x", "y"], { marker: "star", size: 22, color: quiet });
    this.addLayer("staircase", "line", ["x", "y"], { line_color: ink, line_width: 1.5 });
    this.addLayer("front", "scatter", ["x", "y"], { ...marks, size: 11, line_width: 1.2 });
    this.addLayer("winners", "scatter", ["x", "y"], { size: 20, fill_color: null, line_color: ink });
    const selection = { marker: "square", size: 26, fill_color: null, line_color: ink, line_width: 2.5 };
    this.addLayer("selected", "scatter", ["x", "y"], selection);
    // Bokeh may paint before it has made the view of a label that is added to a plot on show, and then throws.
    const lettering = { x: 0, y: 0, visible: false, text_color: ink, text_font_size: "12px" };
    this.labels = Array.from({ length: MOST_MARKS }, () => new Bokeh.Label(lettering));
    for (const label of this.labels) this.plot.add_layout(label);
  }

  addLayer(name, glyph, coordinates, style) {
    const columns = [...coordinates, ...Object.values(style).flatMap((value) => value?.field ?? [])];
    const source = new Bokeh.ColumnDataSource({ name, data: Object.fromEntries(columns.map((one) => [one, []])) });
    this.plot[glyph](...coordinates.map((field) => ({ field })), { source, ...style });
    this.sources[name] = { source, columns };
  }

  fill(name, rows) {
    const { source, columns } = this.sources[name];
    source.data = Object.fromEntries(columns.map((column) => [column, rows.map((row) => row[column])]));
  }

  get bounds() {
    return [this.plot.x_range, this.plot.y_range].flatMap((range) => [range.start, range.end]);
  }

  // Returns the bounds, if the user has moved them.
  get zoom() {
    return String(this.bounds) === String(this.fitted) ? null : this.bounds;
  }

  moveTo([x0, x1, y0, y1]) {
    this.plot.x_range.setv({ start: x0, end: x1 });
    this.plot.y_range.setv({ start: y0, end: y1 });
  }

  boundsAround(points) {
    return ["x", "y"].flatMap((side) => paddedRange(points.map((point) => point[side]), this.scene[side].log));
  }

  async draw(scene, data, selectedId) {
    this.scene = scene;
    const { ink } = THEMES[this.theme];
    const colours = data.methods.map((method) => methodColour(method, this.theme));
    const styled = scene.points.map(({ trial, x, y, onFront }) => {
      const [colour, { marker }] = [colours[trial.method], data.methods[trial.method]];
      return { x, y, marker, fill: trial.withinLimits ? colour : null, edge: onFront ? ink : colour };
    });
    this.fill("trials", styled.filter((_, index) => !scene.points[index].onFront));
    this.fill("front", styled.filter((_, index) => scene.points[index].onFront));
    this.fill("winners", scene.points.filter(({ trial }) => trial.winner));
    const steps = scene.points.filter(({ onFront }) => onFront && scene.staircase);
    steps.sort((one, other) => (scene.x.aim === "min" ? one.x - other.x : other.x - one.x));
    this.fill("staircase", steps.flatMap((step, index) => [{ x: step.x, y: steps[Math.max(0, index - 1)].y }, step]));
    this.select(selectedId);
    for (const [axis, [model]] of [[scene.x, this.plot.xaxes], [scene.y, this.plot.yaxes]]) {
      const text = `${axis.name} on ${scene.split}${axis.aim ? ` (${aimText(axis.aim, data)})` : ""}`;
      if (model.axis_label !== text) model.axis_label = text;
    }
    const untouched = this.zoom === null;
    const [x0, x1, y0, y1] = (this.fitted = this.boundsAround([...scene.points, ...this.drawReferences(scene, data)]));
    this.plot.x_range.setv({ reset_start: x0, reset_end: x1 });
    this.plot.y_range.setv({ reset_start: y0, reset_end: y1 });
    if (untouched) this.moveTo(this.fitted);
    this.shown ??= Bokeh.Plotting.show(this.plot, this.host);
    this.view = await this.shown;
  }

  // Returns the marks that have to be in sight.
  drawReferences(scene, data) {
    const { models, limits, bands } = referenceMarks(scene, data);
    this.fill("references", models.filter(({ x, y }) => x !== null && y !== null));
    for (const [side, other] of ["xy", "yx"]) {
      this.fill(`lines ${side}`, [...models, ...limits].filter((mark) => mark[other] === null));
      this.fill(`noise ${side}`, bands.filter((mark) => mark[other] === null));
    }
    const marks = [...models, ...limits, ...bands];
    this.labels.forEach((label, index) => {
      const mark = marks[index];
      label.setv(mark ? { visible: true, text: mark.text, ...labelPlacement(mark) } : { visible: false });
    });
    return [...models, ...bands];
  }

  select(id) {
    this.fill("selected", this.scene.points.filter(({ trial }) => trial.id === id));
  }

  // Returns the trials at the spot nearest the pointer. In a crowd, a spot on the front is easier to hit.
  trialsAt({ clientX, clientY }) {
    if (!this.view) return [];
    const { x_scale, y_scale, bbox } = this.view.frame;
    const { left, top } = this.view.canvas_view.el.getBoundingClientRect();
    const [across, down] = [clientX - left, clientY - top];
    if (!bbox.contains(across, down)) return [];
    let [nearest, least] = [null, REACH_PIXELS];
    for (const point of this.scene.points) {
      const { x, y, onFront } = point;
      const distance = Math.hypot(x_scale.compute(x) - across, y_scale.compute(y) - down) - (onFront ? 4 : 0);
      if (distance < least) [nearest, least] = [point, distance];
    }
    return this.scene.points.filter(({ x, y }) => x === nearest?.x && y === nearest.y).map(({ trial }) => trial);
  }

  remove() {
    this.host.remove();
    this.shown?.then(() => {
      const { document: owner } = this.plot;
      owner.clear();
      Bokeh.documents.splice(Bokeh.documents.indexOf(owner), 1);
    });
  }
}
