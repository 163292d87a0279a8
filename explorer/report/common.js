// Shared by every part of the page. Users' text enters it only through `element`, and Plotly only through `inert`.
"use strict";

const PREFIXES = ["p", "n", "µ", "m", "", "k", "M", "G", "T", "P", "E"];
const PLOT_CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { format: "svg" },
};
// There a drag must scroll the page, and not zoom a chart.
const IS_PHONE = matchMedia("(pointer: coarse), (max-width: 600px)").matches;
const PLOT_FONT = { family: "system-ui, sans-serif", size: 13, color: "#1c2024" };

const WORD_ORDER = new Intl.Collator("en", { numeric: true });

const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const goalText = ({ direction, column }) => `${direction} ${column}`;
const signOf = (direction) => (direction === "max" ? -1 : 1);

/** Plotly reads tags and entities in its labels. */
const inert = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const hint = (text) => element("p", { className: "hint" }, text);
const words = (text, title = "") => element("td", { className: "words", title }, ...breakable(text));
const link = (text, onclick) => element("button", { type: "button", className: "link", onclick }, text);

/** A long name may then break after any of its joints. */
const breakable = (name) => name.split(/(?<=[_+.])/).flatMap((part) => [part, element("wbr", {})]);

function shareCell(share) {
  const cell = element("td", { className: "share" }, percent(share));
  cell.style.setProperty("--share", percent(share));
  return cell;
}

/** A cell is a finished element, or text to set on the right. */
function table(rows, headers = []) {
  const line = (cells, tag) => element("tr", {}, ...cells.map((c) => (c instanceof Node ? c : element(tag, {}, c))));
  return element("table", {}, line(headers, "th"), ...rows.map((cells) => line(cells, "td")));
}

function fillSelect(select, names, chosen) {
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

function ascending(a, b) {
  return typeof a === "number" ? a - b : WORD_ORDER.compare(a, b);
}

/** Designs that lack the column come last, either way. */
function orderBy(name, sign = 1) {
  const missing = (design) => design.row[name] == null;
  return (a, b) => (missing(a) || missing(b) ? missing(a) - missing(b) : sign * ascending(a.row[name], b.row[name]));
}

const inTurn = (orders) => (a, b) => orders.reduce((found, order) => found || order(a, b), 0);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** Whether these values read better on a logarithmic axis. */
function spansDecades(values) {
  const known = values.filter((value) => typeof value === "number");
  return Math.min(...known) > 0 && Math.max(...known) >= 8 * Math.min(...known);
}

const isPreset = ({ role }) => role === "real" || role === "own";

/** The models call any DRAM hbm. */
const withDram = ({ row }, text) => text.replace(/\bhbm(?=\b|_phy|_interface)/g, row.memory_kind ?? "hbm");

/** The content that archsweep packed into the page, and ways to show its values. */
class Report {
  static async open() {
    const bytes = Uint8Array.from(atob(byId("content").textContent), (letter) => letter.charCodeAt(0));
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Report(await new Response(unpacked).json());
  }

  constructor(content) {
    Object.assign(this, content);
    this.column = new Map(content.columns.map((column) => [column.name, column]));
    this.designs = content.roles.map((role, place) => {
      const row = Object.fromEntries(content.columns.map(({ name, values }) => [name, values[place]]));
      return { place, role, row, breakdown: content.breakdown[place], trust: content.trust[place] };
    });
    this.front = this.designs.filter((design) => design.role === "front");
    this.presets = this.designs.filter(isPreset);
    this.ranked = content.objectives.map((objective) => objective.column);
  }

  /** The front of two objectives in the order of `archsweep pareto`, or nothing if the file does not hold it. */
  frontOf(goals) {
    const [j, i] = goals.map((goal) => this.paired.findIndex((each) => goalText(each) === goalText(goal))).sort(ascending);
    const orders = [...this.group_by.map((name) => orderBy(name)), orderBy(goals[0].column, signOf(goals[0].direction))];
    return this.fronts[i]?.[j]?.map((place) => this.designs[place]).sort(inTurn(orders));
  }

  isWhole(name) {
    return this.column.get(name).values.every((value) => value === null || Number.isInteger(value));
  }

  /** Those of the columns in which these designs differ. */
  differing(names, designs) {
    return distinct(names).filter((name) => designs.some((design) => design.row[name] !== designs[0].row[name]));
  }

  nameOf(design) {
    const state = design.role === "real" ? "as built" : "as its file has it";
    return isPreset(design) ? `${design.row.preset}, ${state}` : `Design ${design.row.design_id}`;
  }

  /** A chip may be marked several times. Each mark then gives the settings that most of the others lack. */
  chipLabel({ row }) {
    const marks = this.presets.filter((design) => design.row.preset === row.preset);
    const isOwn = (name) => 2 * marks.filter((design) => design.row[name] === row[name]).length <= marks.length;
    return [row.preset, ...this.settings.filter((name) => row[name] != null && isOwn(name)).map((name) => `${name}=${row[name]}`)].join(" ");
  }

  unitOf(name) {
    return (this.column.get(name)?.unit ?? "").replace("mm2", "mm²");
  }

  quantity(value, unit = "", precision = 4) {
    if (typeof value !== "number") return String(value ?? "–");
    let prefix = "";
    if (this.prefixed_units.includes(unit) && value !== 0) {
      const thousands = Math.floor(Math.log10(Math.abs(value.toPrecision(precision))) / 3);
      const power = Math.max(-4, Math.min(unit === "s" ? 0 : 6, thousands));
      [value, prefix] = [value / 1000 ** power, PREFIXES[power + 4]];
    }
    const digits =
      Math.abs(value) >= 10 ** (precision - 1) ? count(Math.round(value))
      : Math.abs(value) >= 1000 ? value.toLocaleString("en-US", { maximumSignificantDigits: precision })
      : String(Number(value.toPrecision(precision)));
    return unit === "1/s" ? `${digits}/s` : `${digits} ${prefix}${unit}`.trim();
  }

  /** With as many digits as tell them apart. */
  labels(values, unit) {
    for (let precision = 4; ; precision++) {
      const labels = values.map((value) => this.quantity(value, unit, precision));
      if (precision === 15 || distinct(labels).length === values.length) return labels;
    }
  }

  shown(design, name) {
    const value = design.row[name];
    if (name === "design_id") return String(value ?? "–");
    if (name === "bottleneck" && value) return withDram(design, value);
    if (name === "front_chance" || name === "feasible_chance") return value == null ? "–" : `${Math.round(100 * value)}%`;
    return this.quantity(value, this.unitOf(name));
  }
}
