// What the Pareto chart draws: the faint designs, each front's marks and line, and the presets.

const SYMBOLS = { o: "circle", s: "square", "^": "triangle-up", D: "diamond", v: "triangle-down", P: "cross", X: "x" };
const MAX_HOVERED_KNOBS = 14;
const MARK_PX = { front: 9, real: 22, own: 18, other: 4 };
const BY_FRONT = "each front"; // as a colour; no column's name has a space

/** `view` has the columns `x`, `y` and `colour`, the marked `front`, the fronts' `styles`, and what `isDrawn`. */
function paretoTraces(report, view) {
  const { x, y, colour, front } = view;
  const marked = new Set(front.designs);
  const best = front.designs.filter(view.isDrawn);
  const faint = report.designs.filter((each) => ["front", "other"].includes(each.role) && !marked.has(each) && view.isDrawn(each));
  const trace = (role, designs, marker, more) => ({
    x: designs.map(({ row }) => row[x]),
    y: designs.map(({ row }) => row[y]),
    meta: role,
    customdata: designs.map((design) => design.place),
    hovertext: designs.map((design) => hoverOf(report, design, [x, y, ...(colour === BY_FRONT ? [] : [colour])])),
    hoverinfo: "text",
    mode: "markers",
    marker: { size: MARK_PX[role], ...marker },
    ...more,
  });
  // A system's operating points sample a smooth trade. Other fronts are stairs, which claim no design between two.
  const shape = report.group_by.includes("preset") ? "linear" : front.goals.find(({ column }) => column === x)?.direction === "max" ? "vh" : "hv";
  const alongX = (designs) => designs.toSorted(orderBy(x));

  const rejected = faint.filter(({ row }) => !row.meets_constraints);
  const clouds = [trace("other", rejected, { color: "#d4d4d4" }, { name: "breaks a constraint", legendrank: 2000 })];
  const [allowed, solid] = [faint.filter(({ row }) => row.meets_constraints), []];
  for (const { name, isOwn, paint, dash } of categoriesOf(report, view, [...best, ...allowed])) {
    const own = alongX(best.filter(isOwn));
    const legend = { name: inert(name), legendgroup: name };
    clouds.push(trace("other", allowed.filter(isOwn), { opacity: 0.35, color: paint ?? "#999" }, { ...legend, showlegend: !own.length }));
    const fill = paint ? { color: paint } : { color: own.map(({ row }) => row[colour]), coloraxis: "coloraxis" };
    const symbol = own.map(({ row }) => SYMBOLS[report.styles[row.family].marker]);
    const line = dash && front.isOfAxes ? { mode: "lines+markers", line: { color: paint, dash, shape, width: 1.6 } } : {};
    solid.push(trace("front", own, { symbol, line: { width: 0.6, color: "#222" }, ...fill }, { ...legend, ...line }));
  }
  if (front.isOfAxes && colour !== BY_FRONT) {
    const along = (name) => fronts(report, best).flatMap(({ designs }) => [...alongX(designs).map(({ row }) => row[name]), null]);
    const line = { color: "#777", width: 1.2, shape };
    clouds.push({ x: along(x), y: along(y), mode: "lines", line, hoverinfo: "skip", showlegend: false });
  }
  // Outlines only, so that they hide no design.
  const presets = [["real", "star-open", "real chip"], ["own", "hexagon-open", "preset file"]].map(([role, symbol, name]) => {
    const designs = report.presets.filter((design) => design.role === role && view.isDrawn(design));
    return trace(role, designs, { symbol, color: "#000", line: { width: 1.5 } }, { name });
  });
  return [...clouds, ...solid, ...presets].filter((each) => each.x.length);
}

/** The legend's entries. One with no `paint` takes its colours from a scale. */
function categoriesOf(report, { colour, isCategory, styles }, designs) {
  if (colour === BY_FRONT) {
    const isOf = (name) => (design) => groupName(design, report.group_by) === name;
    return [...styles].map(([name, style]) => ({ name, isOwn: isOf(name), paint: style.colour, dash: style.dash }));
  }
  const lacking = { name: `no ${colour}`, isOwn: ({ row }) => row[colour] == null, paint: "#999" };
  if (!isCategory) return [{ name: "on the front", isOwn: ({ row }) => row[colour] != null }, lacking];
  const nameOf = (design) => (report.column.get(colour).number ? valueName(design, colour) : report.shown(design, colour));
  const known = designs.filter(({ row }) => row[colour] != null).sort(orderBy(colour));
  const names = distinct(known.map(nameOf));
  const paintOf = (name, place) => (colour === "family" ? report.styles[name].colour : paletteOf(report, names.length)[place]);
  const isOf = (name) => (design) => design.row[colour] != null && nameOf(design) === name;
  return [...names.map((name, place) => ({ name, isOwn: isOf(name), paint: paintOf(name, place) })), lacking];
}

function hoverOf(report, design, columns) {
  const { given, either } = report.knobs[design.row.preset];
  const knobs = [...given, ...either].filter((name) => design.row[name] != null).slice(0, MAX_HOVERED_KNOBS);
  const names = distinct(["preset", ...report.group_by, ...columns, ...report.ranked, "bottleneck", ...knobs]);
  const lines = names.map((name) => inert(`${name}: ${report.shown(design, name)}`));
  return [`<b>${inert(report.nameOf(design))}</b>`, ...lines].join("<br>");
}
