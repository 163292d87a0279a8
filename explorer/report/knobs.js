// How knobs and objectives go together: parallel coordinates, and each knob's importance.

const MAX_LISTED_TICKS = 9;
const MIN_AXIS_GAP_PX = 76;
const MIN_SEARCHED_SHARE = 0.05; // a search's designs inherit idle knobs along with good ones, which lends those a little

function startParallel(report) {
  const [chart, preset, withOthers] = ["parallel", "parallel-preset", "parallel-others"].map(byId);
  const allowed = report.designs.filter(
    ({ role, row }) => ["front", "other"].includes(role) && row.meets_constraints && report.ranked.every((name) => row[name] != null),
  );
  fillSelect(preset, distinct(allowed.map(({ row }) => row.preset)));

  function draw() {
    const ofPreset = allowed.filter(({ row }) => row.preset === preset.value);
    const best = ofPreset.filter((design) => design.role === "front");
    withOthers.disabled = best.length < 2;
    withOthers.checked ||= withOthers.disabled;
    const designs = withOthers.checked ? ofPreset : best;
    const knobs = report.differing(report.varied, ofPreset).filter((name) => !report.ranked.includes(name));
    const dimensions = [...knobs, ...report.ranked].map((name) => dimensionOf(report, name, designs, ofPreset));
    knobs.forEach((name, place) => (dimensions[place].label += report.knobs[preset.value].chosen.includes(name) ? " (auto)" : ""));
    const line = withOthers.checked
      ? { color: designs.map(({ role }) => +(role === "front")), colorscale: [[0, "#d5dae0"], [1, "#0072b2"]], cmin: 0, cmax: 1 }
      : { color: dimensions[knobs.length]?.values, colorscale: "Viridis" };
    const layout = { font: PLOT_FONT, height: 440, margin: { l: 60, r: 110, t: 100, b: 20 } };
    // Too narrow a page scrolls the chart sideways, so that the axes' names stay apart.
    const longest = Math.max(...dimensions.map(({ label }) => label.length));
    const labelangle = dimensions.length * longest * NAME_PX.letter > chart.parentNode.clientWidth ? -25 : 0;
    chart.style.minWidth = `${MIN_AXIS_GAP_PX * (dimensions.length + 2)}px`;
    const trace = { type: "parcoords", dimensions, line, labelangle, rangefont: { color: "transparent" } };
    Plotly.newPlot(chart, [trace], layout, { ...PLOT_CONFIG, displayModeBar: false });
  }
  if (allowed.length < 2) return (chart.closest("section").hidden = true);
  byId("parallel-hint").append(`Each line is a design.${IS_PHONE ? "" : " Drag along an axis to pick a range."}`);
  preset.addEventListener("change", draw);
  withOthers.addEventListener("change", draw);
  chart.inert = IS_PHONE; // or a finger that lands on an axis would drag it, and not the page
  draw();
}

/** A knob's axis spans all that was tried, which shows where in it the front lies. Nulls have a tick under the rest. */
function dimensionOf(report, name, designs, tried) {
  const isObjective = report.ranked.includes(name);
  const values = (isObjective ? designs : tried).map(({ row }) => row[name]);
  const levels = distinct(values.filter((value) => value != null)).sort(ascending);
  let [position, ticks] = [(value) => levels.indexOf(value), levels];
  if (typeof levels[0] === "number" && levels.length > (isObjective ? 1 : MAX_LISTED_TICKS)) {
    const isLog = spansDecades(levels);
    position = isLog ? Math.log : Number;
    const [low, high] = [levels[0], levels.at(-1)].map((level) => position(level));
    const between = [0.25, 0.5, 0.75].map((share) => (isLog ? Math.exp : Number)(low + share * (high - low)));
    ticks = distinct([levels[0], ...between.map(levels.every(Number.isInteger) ? Math.round : Number), levels.at(-1)]);
  }
  const [tickvals, ticktext] = [ticks.map((tick) => position(tick)), report.labels(ticks, isObjective ? report.unitOf(name) : "")];
  if (values.includes(null)) {
    tickvals.unshift(tickvals[0] - (spread(tickvals) / (ticks.length - 1) || 1));
    ticktext.unshift("none");
  }
  return {
    label: inert(name),
    values: designs.map(({ row }) => (row[name] == null ? tickvals[0] : position(row[name]))),
    range: tickvals.length > 1 ? [tickvals[0], tickvals.at(-1)] : [tickvals[0] - 1, tickvals[0] + 1],
    tickvals,
    ticktext: ticktext.map(inert),
  };
}

function showImportance(report) {
  const floor = report.method === "optuna" ? MIN_SEARCHED_SHARE : 0;
  const cellOf = (share) => (share === null ? "–" : share < floor ? `under ${100 * floor}%` : shareCell(share));
  const tiles = report.importance.map(({ preset, designs, shares, tied }) => {
    const sharesOf = (knob) => report.ranked.map((name) => shares[name][knob]);
    const knobs = Object.keys(shares[report.ranked[0]]).sort((a, b) => Math.max(...sharesOf(b)) - Math.max(...sharesOf(a)));
    const nameOf = (knob) => words(tied[knob].length ? `${knob}, with ${tied[knob].join(", ")}` : knob);
    const rows = knobs.map((knob) => [nameOf(knob), ...sharesOf(knob).map(cellOf)]);
    const headers = ["", ...report.ranked].map((name) => element("th", {}, ...(IS_PHONE ? breakable(name) : [name])));
    const body = knobs.flatMap(sharesOf).some((share) => share !== null)
      ? element("div", { className: "sideways" }, table(rows, headers))
      : hint("These are too few, or too alike, to tell what each knob does.");
    const { either } = report.knobs[preset];
    const leftOut = either.length ? hint(`Left out, since auto chose it in some designs: ${either.join(", ")}.`) : "";
    return element("div", {}, element("h4", {}, `${preset}, from ${counted(designs, "design")}`), body, leftOut);
  });
  const shown = byId("importance");
  if (report.keeps_only_front) {
    return shown.append(hint(`The run has keep = "front". Rows that were kept for being best cannot tell this: run a sample with keep = "all".`));
  }
  shown.append(...tiles);
  shown.closest("section").hidden = !tiles.length;
  if (shown.querySelector("table")) {
    const among = report.method === "optuna" ? "the feasible designs that the search tried" : "feasible designs";
    const meaning = `The share of each objective's variance, among ${among}, that one knob explains and no other does.`;
    shown.prepend(hint(`${meaning} The shares need not add up to 100%, and knobs that act only together score low. A dash means that the rows cannot tell.`));
  }
}
