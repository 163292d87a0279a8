// The Pareto chart's axes: what they span, their ticks, and the constraints on them.

const MIN_FRONT_SHARE = 1 / 3; // of an axis, which a preset or a far limit must leave to the front
const MARGIN_SHARE = 0.07;
const MIN_TICKS = 3;

const titleOf = (report, name) => (report.unitOf(name) ? `${name} (${report.unitOf(name)})` : name);
const spread = (values) => Math.max(...values) - Math.min(...values);

/** The front's values, with those of presets and constraints that lie near enough. */
function valuesToFrame(report, front, name, wholeCloud) {
  const valuesOf = (designs) => designs.map(({ row }) => row[name]).filter((value) => value != null);
  const allowed = report.designs.filter(({ row }) => row.meets_constraints);
  const all = valuesOf(report.designs);
  const core = wholeCloud ? all : ([front, allowed].map(valuesOf).find((values) => spread(values) > 0) ?? all);
  const [least, most, isLog] = [Math.min(...core), Math.max(...core), Math.min(...all) > 0];
  const extent = (values) => spread(isLog ? values.map(Math.log) : values);
  const limits = report.bounds[name] ?? [];
  const wanted = [...core, ...limits.filter((at) => least / report.limit_in_view_ratio <= at && at <= most * report.limit_in_view_ratio)];
  const isNear = (value) => MIN_FRONT_SHARE * extent([...wanted, value]) <= extent(wanted);
  return [...wanted, ...[...valuesOf(report.presets), ...limits].filter(isNear)];
}

function axisOf(report, name, values, log) {
  const places = log ? values.filter((value) => value > 0).map(Math.log10) : values;
  const [low, high] = places.length ? [Math.min(...places), Math.max(...places)] : [0, 0];
  const aroundOne = log ? 0.04 : Math.max(0.1 * Math.abs(low), report.isWhole(name) ? 1 : 0); // a lone value gets a tenth
  const margin = MARGIN_SHARE * (high - low) || aroundOne || 1;
  const title = { text: inert(titleOf(report, name)), standoff: 8 };
  return { title, type: log ? "log" : "linear", range: [low - margin, high + margin], automargin: true, zeroline: false };
}

/** For the range that the axis has now. On a log axis, Plotly's own ticks run together or leave a zoom with none. */
function ticksOf(report, name, { type, range }, wanted) {
  const [low, high] = range.map((end) => (type === "log" ? 10 ** end : end)).sort(ascending);
  const isWhole = report.isWhole(name) && Math.floor(high) > Math.ceil(low);
  const tickvals = (type === "log" && logTicks(low, high, wanted, isWhole)) || evenTicks(low, high, wanted, isWhole);
  const unit = report.prefixed_units.includes(report.unitOf(name)) ? report.unitOf(name) : "";
  return { tickmode: "array", tickvals, ticktext: report.labels(tickvals, unit) };
}

const exact = (value) => Number(value.toPrecision(14));
const wholeNumbers = (first, last) => Array.from({ length: last - first + 1 }, (_, place) => first + place);
const fitting = (choices, wanted) => choices.find((ticks) => ticks.length <= wanted) ?? choices.at(-1);

/** Nothing where the range holds too few round numbers. */
function logTicks(low, high, wanted, isWhole) {
  const powers = wholeNumbers(Math.floor(Math.log10(low)), Math.ceil(Math.log10(high)));
  const choices = [[[1, 2, 5], 1], [[1, 3], 1], ...[1, 2, 3, 5, 10].map((stride) => [[1], stride])].map(([digits, stride]) =>
    powers
      .flatMap((power) => (power % stride ? [] : digits.map((digit) => exact(digit * 10 ** power))))
      .filter((tick) => low <= tick && tick <= high && !(isWhole && tick < 1)),
  );
  return fitting(choices.filter((ticks) => ticks.length >= MIN_TICKS), wanted);
}

function evenTicks(low, high, wanted, isWhole) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 10));
  const steps = distinct([1, 2, 5, 10, 20, 50].map((digit) => Math.max(digit * power, isWhole ? 1 : 0)));
  const choices = steps.map((step) => wholeNumbers(Math.ceil(low / step), Math.floor(high / step)).map((n) => exact(n * step)));
  return fitting(choices.filter((ticks) => ticks.length >= MIN_TICKS), wanted) ?? choices[0];
}

function constraintLines(report, name, along, across) {
  return (report.bounds[name] ?? []).map((value, place) => ({
    type: "line",
    name: `limit on ${inert(name)}`,
    showlegend: place === 0,
    line: { color: "#a50f15", width: 1.2, dash: "dash" },
    layer: "below",
    ...{ [`${along}0`]: value, [`${along}1`]: value, [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1 },
  }));
}
