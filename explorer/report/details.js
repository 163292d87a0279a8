// The panel that a click opens: one design's results, breakdown and knobs.

const PARTS = [
  ["latency_by_unit_s", "Time by limiting unit", "s"],
  ["energy_by_component_j", "Energy by component", "J"],
  ["area_by_component_mm2", "Area of one chip", "mm²"],
  ["cost_by_component_usd", "Cost of the system", "USD"],
];
const BUSY_SHARE = 0.9; // of an operator's time, below which its unit's own time is given too
const HEADLINE = ["bottleneck", "software_share", "utilization", "chips", "power_w", "front_chance", "feasible_chance"];

function showDetails(report, design) {
  const { row } = design;
  const roles = { front: "on the sweep's front", other: "off the sweep's front", spare: "on the front of some pair of axes" };
  const role = roles[design.role] ?? "not one of the run's designs";
  const command = `archsweep explain ${report.folder} ${row.design_id}`;
  const known = (names) => distinct(names).filter((name) => row[name] != null);
  const pairs = (names) =>
    table(known(names).map((name) => [words(name, report.column.get(name).meaning), withInterval(report, design, name)]));
  const folded = (title, names) => element("details", {}, element("summary", {}, title), pairs(names));
  const settings = (title, knobs) => {
    const text = known(knobs).map((name) => `${name}=${row[name]}`).join(" ");
    return text ? [element("h4", {}, title), element("p", {}, text)] : [];
  };
  const names = (knob) => report.columns.filter((column) => column.knob === knob).map((column) => column.name);

  byId("details").replaceChildren(
    element("h3", {}, report.nameOf(design)),
    hint(`${row.preset} (${row.family}), ${role}${row.meets_constraints ? "" : "; it breaks a constraint"}`),
    pairs([...report.ranked, ...report.derived, ...HEADLINE]),
    ...design.trust.map((note) => hint(note)),
    ...settings("Knobs that the sweep varies", report.knobs[row.preset].given),
    ...settings("Given, or chosen by auto", report.knobs[row.preset].either),
    ...settings("Chosen by auto", report.knobs[row.preset].chosen.filter((name) => row[name] !== 1)),
    ...Object.entries(design.breakdown ?? {}).flatMap(([label, breakdown]) => breakdownOf(report, design, label, breakdown)),
    design.breakdown ? "" : hint("This report does not hold its breakdown."),
    element("h4", {}, "Every column"),
    folded("Results and spec sheet", names(false)),
    folded("Knobs", names(true)),
    isPreset(design) ? "" : element("code", {}, command),
  );
  byId("details").scrollTop = 0;
}

function withInterval(report, design, name) {
  const [value, low, high] = [name, `${name}_low`, `${name}_high`].map((column) => report.shown(design, column));
  const interval = design.row[`${name}_low`] == null ? "" : element("small", {}, `90%: ${low} to ${high}`);
  return element("td", { className: "value" }, value, interval);
}

function breakdownOf(report, design, label, breakdown) {
  const heading = (title) => element("h4", {}, label ? `${label}: ${title}` : title);
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const totalSeconds = sum(Object.values(breakdown.latency_by_unit_s));
  const headers = [element("th", { className: "words" }, "operator"), "limited by", "time", "share"];
  const operators = [...breakdown.operators]
    .sort((a, b) => !a[1] - !b[1] || b[3] - a[3]) // the line that holds all others has no unit, and comes last
    .map(([title, unit, tile, seconds, busySeconds]) => {
      const name = words(title);
      if (tile) name.append(element("small", {}, `tile ${Object.entries(tile).map((size) => size.join("=")).join(" ")}`));
      const limit = limitOf(report, design, unit, seconds, busySeconds);
      return [name, limit, report.quantity(seconds, "s"), shareCell(seconds / totalSeconds)];
    });
  const parts = PARTS.flatMap(([key, title, unit]) => {
    const entries = Object.entries(breakdown[key]).sort((a, b) => b[1] - a[1]);
    const total = sum(entries.map(([, value]) => value));
    const rows = entries.map(([name, value]) => [words(withDram(design, name)), report.quantity(value, unit), shareCell(value / total)]);
    return [heading(`${title}: ${report.quantity(total, unit)}`), table(rows)];
  });
  return [heading("Time by operator"), table(operators, headers), ...parts];
}

/** A unit that is busy for under half of an operator's time does not limit it. */
function limitOf(report, design, unit, seconds, busySeconds) {
  if (!unit) return "";
  const [name, isBusy] = [withDram(design, unit), unit === "latency" || busySeconds >= seconds / 2];
  const cell = element("td", { title: report.units[isBusy ? unit : "latency"] ?? "" }, isBusy ? name : "latency");
  if (unit !== "latency" && busySeconds < BUSY_SHARE * seconds) {
    cell.append(element("small", {}, `${name} busy ${report.quantity(busySeconds, "s")}`));
  }
  return cell;
}
