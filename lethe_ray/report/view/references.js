// Where a chart marks the reference models, the noise floor and the limits, and how it labels them.

const LABEL_SPACING_PIXELS = 70;
const MOST_MARKS = 8; // two models, and on each axis two limits and a band

// A reference model is a star if both axes measure it, and otherwise a line. A coordinate that a mark lacks is null.
function referenceMarks({ x, y, references }, data) {
  const onAxis = (axis, value) => (value > 0 || !axis.log ? (value ?? null) : null);
  const models = [["untouched", "dashed"], ["target", "solid"]].map(([role, dash]) => {
    const [across, up] = [x, y].map((axis) => onAxis(axis, axis.mark(references[role])));
    return { text: data.roles[role], dash, x: across, y: up, slot: 0, beside: role === "target" };
  });
  const [limits, bands] = [[], []];
  for (const [side, axis] of Object.entries({ x, y })) {
    const at = (value) => ({ x: null, y: null, [side]: onAxis(axis, value) });
    const limit = data.limits.find(({ name }) => name === axis.name);
    limits.push(...[limit?.min, limit?.max].map((end) => ({ text: "limit", dash: "dotted", slot: 2, ...at(end) })));
    const [centre, floor] = [axis.mark(references.target), axis.mark(references.noiseFloor)];
    if (centre === null || floor === null) continue;
    const start = Math.max(centre - floor, axis.log ? 1e-12 : Math.min(0, centre));
    const ends = { [`${side}0`]: start, [`${side}1`]: centre + floor };
    bands.push({ text: "noise floor", slot: 1, inside: true, ...ends, ...at(centre + floor) });
  }
  const placed = (marks) => marks.filter((mark) => mark.x !== null || mark.y !== null);
  return { models: placed(models), limits: placed(limits), bands: placed(bands) };
}

// A line's label sits at the frame's right or upper edge, in a slot that keeps it clear of other kinds of line.
function labelPlacement({ x, y, slot, inside, beside }) {
  const edge = (symbol) => new Bokeh.Node({ target: "frame", symbol });
  const indent = -6 - slot * LABEL_SPACING_PIXELS;
  const above = { x, y, x_offset: 0, y_offset: 2, angle: 0, text_align: "right", text_baseline: "bottom" };
  const below = inside ? { y_offset: -2, text_baseline: "top" } : {};
  if (x === null) return { ...above, ...below, x: edge("right"), x_offset: indent };
  if (y === null) return { ...above, y: edge("top"), x_offset: -2, y_offset: indent, angle: Math.PI / 2 };
  if (beside) return { ...above, x_offset: -13, y_offset: 0, text_baseline: "middle" };
  return { ...above, y_offset: 12, text_align: "center" };
}
