// The Pareto chart, on any two columns. Its front is that of its axes.

const CHART_PX = IS_PHONE ? 380 : 480; // without its legend
const LEGEND_PX = { line: 21, key: 64 };
const TICK_GAP_PX = { x: 85, y: 50 };

/** Calls `showFront` with each front that it marks. Returns what rings a design. */
async function startPareto(report, open, showFront) {
  const chart = byId("pareto");
  if (!report.counts.feasible) {
    byId("chart").remove();
    showFront({ designs: [], goals: report.objectives });
    return { ring() {} };
  }
  const styles = frontStyles(report);
  const categories = fillControls(report, styles);
  describeMarks(report, open);
  const [colour, ownFront, wholeCloud] = ["colour", "own-front", "whole-cloud"].map(byId);
  const axes = ["x", "y"].map((id) => ({ id, select: byId(id), log: byId(`log-${id}`), better: byId(`better-${id}`) }));
  const columns = () => axes.map(({ select }) => select.value);

  let [chosen, front, view] = [null, null, null];
  const ring = () => ({ x: [chosen?.row[view.x] ?? null], y: [chosen?.row[view.y] ?? null] });
  const framed = ({ select }) => valuesToFrame(report, front.designs, select.value, wholeCloud.checked);

  /** Ticks and names are placed for one range and size, and so again after each zoom or resize. */
  async function annotate() {
    const { box } = screenOf(chart);
    const ticks = axes.flatMap(({ id, select }) => {
      const wanted = (id === "x" ? box.width : box.height) / TICK_GAP_PX[id] + 0.5;
      const own = ticksOf(report, select.value, chart.layout[`${id}axis`], wanted);
      return Object.entries(own).map(([key, value]) => [`${id}axis.${key}`, value]);
    });
    await Plotly.update(chart, {}, Object.fromEntries(ticks)); // which, unlike a relayout, does not call this again
    await Plotly.update(chart, {}, { annotations: placeNames(chart, namesIn(report, view), front.designs, view.x, view.y) });
  }

  async function draw(zoom = null) {
    const [x, y] = columns();
    const fits = (row, { select, log }) => row[select.value] != null && (!log.checked || row[select.value] > 0);
    const isDrawn = ({ row }) => axes.every((axis) => fits(row, axis));
    view = { x, y, colour: colour.value, isCategory: categories.includes(colour.value), front, styles, isDrawn };
    const traces = paretoTraces(report, view);
    const [xaxis, yaxis] = axes.map((axis) => axisOf(report, axis.select.value, framed(axis), axis.log.checked));
    const shapes = [...constraintLines(report, x, "x", "y"), ...constraintLines(report, y, "y", "x")];
    const legendPx = legendHeightPx(chart, [...traces, ...shapes]);
    const marker = { symbol: "circle-open", size: 22, color: "#000", line: { width: 2 } };
    traces.push({ ...ring(), mode: "markers", marker, hoverinfo: "skip", showlegend: false });
    const layout = {
      font: PLOT_FONT,
      margin: { l: 50, r: 10, t: IS_PHONE ? 10 : 28, b: 52 + legendPx },
      dragmode: IS_PHONE ? false : "zoom",
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", align: "left" },
      showlegend: true,
      legend: { orientation: "h", xref: "container", x: 0, yref: "container", yanchor: "bottom", y: 0, maxheight: legendPx + 12 },
      coloraxis: { colorscale: "Viridis", colorbar: { title: { text: inert(titleOf(report, colour.value)), side: "right" } } },
      ...{ xaxis, yaxis, shapes },
    };
    Object.assign(layout.legend, { font: { size: 12 }, itemwidth: 44, traceorder: "normal" });
    chart.style.height = `${CHART_PX + legendPx}px`;
    byId("chart-notes").replaceChildren(...front.notes, ...unseen(report, view, axes, layout).map((text) => element("p", {}, text)));
    await Plotly.newPlot(chart, traces, layout, { ...PLOT_CONFIG, displayModeBar: IS_PHONE ? false : "hover" });
    if (zoom) await Plotly.update(chart, {}, zoom); // after the first drawing, to which a reset goes back
    pickMarks(chart, (place) => open(report.designs[place]));
    chart.on("plotly_clickannotation", ({ annotation }) => open(report.designs[annotation.name]));
    chart.on("plotly_relayout", annotate);
    await annotate();
  }

  function mark() {
    front = frontToMark(report, axes.map(({ select, better }) => ({ column: select.value, direction: better.value })), ownFront.checked);
    byId("pareto-title").replaceChildren(front.title);
    ownFront.parentNode.hidden = !front.hasChoice;
    showFront(front);
  }
  function fitScales(some) {
    for (const axis of some) axis.log.checked = spansDecades(framed(axis));
    return draw();
  }
  function fillDirections({ select, better }) {
    const directions = report.paired.filter(({ column }) => column === select.value).map(({ direction }) => direction);
    fillSelect(better, directions.length ? directions : [report.column.get(select.value).better ?? ""]);
    better.hidden = better.length < 2;
  }

  // The page opens on the sweep's own front, which two axes do not give if it has one objective, or three.
  let keepsOwnFront = false;
  ownFront.checked = report.ranked.length !== 2;
  ownFront.addEventListener("change", () => ((keepsOwnFront = ownFront.checked), mark(), draw()));
  for (const axis of axes) {
    fillDirections(axis);
    axis.select.addEventListener("change", () => (fillDirections(axis), (ownFront.checked = keepsOwnFront), mark(), fitScales([axis])));
    axis.better.addEventListener("change", () => (mark(), draw()));
    axis.log.addEventListener("change", () => draw());
  }
  wholeCloud.addEventListener("change", () => fitScales(axes));
  colour.addEventListener("change", () => draw({ "xaxis.range": chart.layout.xaxis.range, "yaxis.range": chart.layout.yaxis.range }));
  mark();
  await fitScales(axes);
  return {
    ring(design) {
      chosen = design;
      Plotly.restyle(chart, { x: [ring().x], y: [ring().y] }, chart.data.length - 1);
    },
  };
}

/** Returns the columns that colour by category, and not by a scale. */
function fillControls(report, styles) {
  const stored = report.columns.filter((column) => column.stored && column.name !== "design_id");
  const knobs = report.differing(stored.filter(({ knob }) => knob).map(({ name }) => name), report.designs);
  const results = stored.filter(({ knob }) => !knob).map(({ name }) => name);
  const paired = report.paired.map(({ column }) => column);
  const numbers = distinct([...report.ranked, ...paired, ...results, ...knobs]).filter((name) => report.column.get(name)?.number);
  const firsts = distinct([...report.ranked, "cost_usd", "latency_s"]).filter((name) => numbers.includes(name));
  ["x", "y"].forEach((id, place) => {
    const isPaired = (name) => report.ranked.includes(name) || paired.includes(name);
    for (const [hasFront, names] of groupBy(numbers, isPaired)) {
      const group = element("optgroup", { label: hasFront ? "with a front" : "with the sweep's front" });
      fillSelect(byId(id).appendChild(group), names);
    }
    byId(id).value = firsts[place];
  });
  const isFew = (name) => distinct(report.column.get(name)?.values).length <= MAX_NAMED_FRONTS;
  const words = knobs.filter((name) => !numbers.includes(name));
  const categories = ["family", "preset", "bottleneck", ...report.group_by.filter(isFew), ...words].filter((name) => report.column.has(name));
  const colours = distinct([...(styles.size ? [BY_FRONT] : []), ...categories, ...numbers]);
  fillSelect(byId("colour"), colours, [report.ranked[2], BY_FRONT, report.group_by[0], "family"].find((name) => colours.includes(name)));
  return categories;
}

function describeMarks(report, open) {
  const others = report.designs.filter((design) => design.role === "other").length;
  const which = others + report.counts.front < report.counts.feasible ? "a sample of the" : "the";
  const dots = others ? `Faint dots are ${which} ${report.front.length ? "other " : ""}feasible designs. ` : "";
  byId("pareto-hint").append(`${dots}Click a mark to open its details.${IS_PHONE ? "" : " Drag to zoom, and double-click to go back."}`);
  const opener = (design) => element("button", { type: "button", onclick: () => open(design) }, report.chipLabel(design));
  for (const [role, designs] of groupBy(report.presets, (design) => design.role)) {
    byId("real-chips").append(role === "real" ? "Real chips (stars):" : "Preset files (hexagons):", ...designs.map(opener));
  }
}

/** The front of the axes' `goals`. Where there is none, or the reader asks, it is the sweep's own, and says so. */
function frontToMark(report, goals, wantsOwn) {
  const texts = distinct(goals.map(goalText));
  const own = { designs: report.front, goals: report.objectives, isOwn: true, notes: [] };
  const ofSweep = report.objectives.map(goalText).join(", ");
  if (!report.front.length) return { ...own, title: "Feasible designs, of which none is on a front" };
  if (String(texts.toSorted()) === String(report.objectives.map(goalText).sort())) {
    return { ...own, isOfAxes: true, title: `Pareto front: ${ofSweep}` };
  }
  const designs = report.frontOf(goals);
  if (designs && !wantsOwn) {
    const chips = report.differing(["chips"], report.designs).length && goals.some(({ column }) => column === "area_mm2");
    const title = `${report.keeps_only_front ? "Front of the kept rows" : "Pareto front"}: ${texts.join(", ")}`;
    const ranked = goals.slice(0, texts.length);
    return { designs, goals: ranked, isOfAxes: true, hasChoice: true, title, notes: chips ? [element("p", {}, report.free_chips)] : [] };
  }
  const neutral = goals.find(({ direction }) => !direction);
  if (neutral) {
    own.notes.push(element("p", {}, `Neither more nor less ${neutral.column} is better, so these axes have no front of their own.`));
  } else if (!designs) {
    const options = texts.map((text) => `--objective "${text}"`).join(" ");
    own.notes.push("The front of these axes did not fit in this file. To find it:", element("code", {}, `archsweep pareto ${report.folder} ${options}`));
  }
  return { ...own, hasChoice: Boolean(designs), title: `The sweep's front: ${ofSweep}` };
}

/** The presets' names, and each line's own where the legend is busy with other colours. */
function namesIn(report, { x, colour, front, styles, isDrawn }) {
  const lines = styles.size > 1 && colour !== BY_FRONT && front.isOfAxes ? fronts(report, front.designs.filter(isDrawn)) : [];
  return [
    ...report.presets.map((design) => ({ design, text: report.chipLabel(design) })),
    ...lines.map(({ name, designs }) => ({ design: designs.toSorted(orderBy(x)).at(-1), text: name })),
  ];
}

/** Sentences on the designs and limits that the axes cannot show. */
function unseen(report, { front }, axes, layout) {
  const wanted = distinct([...front.designs, ...report.designs.filter(({ role }) => role === "front" || role === "other")]);
  const texts = axes.flatMap(({ id, select: { value: name }, log }) => {
    const leftOut = (test, cause) => {
      const [all, marked] = [wanted, front.designs].map((designs) => designs.filter(({ row }) => test(row[name])).length);
      return all ? [`Not drawn: ${counted(all, "design")} ${cause}${marked ? `, ${count(marked)} of them on the front` : ""}.`] : [];
    };
    const axis = layout[`${id}axis`];
    const far = (report.bounds[name] ?? []).filter((at) => !(axis.range[0] <= alongAxis(axis, at) && alongAxis(axis, at) <= axis.range[1]));
    return [
      ...leftOut((value) => value == null, `with no ${name}`),
      ...leftOut((value) => log.checked && value != null && value <= 0, `whose ${name} is 0 or less, which a log axis cannot show`),
      ...far.map((at) => `The limit of ${report.quantity(at, report.unitOf(name))} on ${name} lies far outside the frame.`),
    ];
  });
  return distinct(texts);
}

/** Plotly gives every entry the width of the longest, and would take the room from the plotting area. */
function legendHeightPx(chart, entries) {
  const names = entries.filter(({ showlegend }) => showlegend !== false).map(({ name }) => name);
  const longestPx = NAME_PX.letter * Math.max(...names.map((name) => name.length)) + LEGEND_PX.key;
  const lines = Math.ceil(names.length / Math.max(1, Math.floor(chart.clientWidth / longestPx)));
  return LEGEND_PX.line * Math.min(Math.max(lines, 1), MAX_NAMED_FRONTS) + 10;
}
