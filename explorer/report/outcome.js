// How the run went: its question and answer, its warnings, the search's progress, and what ruled designs out.

const MAX_LISTED_GROUPS = 100;

function showSummary(report) {
  const limits = report.constraints.length ? `, subject to ${report.constraints.join("; ")}` : "";
  const groups = report.group_by.length ? `, with a front for each ${new Intl.ListFormat("en-GB").format(report.group_by)}` : "";
  byId("question").append(`${report.workload}: ${report.objectives.map(goalText).join(", ")}${limits}${groups}.`);
  byId("settings").append(Object.entries(report.workload_settings).map((pair) => pair.join("\u00a0=\u00a0")).join("; "));
  const { designs, feasible, meeting_constraints: meeting, front } = report.counts;
  const counts = [`${count(feasible)} feasible`, ...(limits ? [`${count(meeting)} within the constraints`] : []), `${count(front)} on the front`];
  byId("counts").append(`${counted(designs, "design")}${designs > 1 ? `, by ${report.method}` : ""}: ${counts.join(", ")}. `);

  const folded = (text, more) =>
    element("details", { open: !front }, element("summary", {}, text), ...more.map((line) => element("p", {}, line)));
  byId("notes").append(...report.notes.map(([text, more]) => element("li", {}, more.length ? folded(text, more) : text)));
  byId("warnings").hidden = !report.notes.length;
  if (report.notes.length) byId("counts").append(element("a", { href: "#warnings" }, counted(report.notes.length, "warning")));
}

/** Of designs that tie, the one that is best in the other objectives. */
function bestOf(report, designs, goal) {
  return designs.toSorted(inTurn([goal, ...report.objectives].map(({ column, direction }) => orderBy(column, signOf(direction)))))[0];
}

function showBest(report, open) {
  byId("answer").hidden = !report.front.length;
  if (!report.front.length) return;
  const groups = fronts(report, report.front);
  const opener = (design) => link(`design ${design.row.design_id}`, () => open(design));
  for (const goal of report.objectives) {
    const best = bestOf(report, report.front, goal);
    const others = report.ranked.filter((name) => name !== goal.column).map((name) => `${name} ${report.shown(best, name)}`);
    const who = distinct([best.row.preset, ...report.group_by.map((name) => valueName(best, name))]).join(", ");
    const figure = element("strong", {}, report.shown(best, goal.column));
    const heading = `${goal.direction === "min" ? "Least" : "Most"} ${goal.column}: `;
    byId("best").append(element("p", {}, heading, figure, ", ", opener(best), element("small", {}, [who, ...others].join("; "))));
  }
  if (groups.length < 2 || groups.length > MAX_LISTED_GROUPS) return;
  const cell = (best, { column }) => element("td", {}, link(report.shown(best, column), () => open(best)));
  const rows = groups.map(({ name, designs }) => [words(name), ...report.objectives.map((goal) => cell(bestOf(report, designs, goal), goal))]);
  const headers = ["", ...report.objectives.map(goalText)].map((text) => element("th", { className: "wraps" }, ...breakable(text)));
  const listed = element("div", { className: "sideways" }, table(rows, headers));
  byId("best").append(element("details", {}, element("summary", {}, "The best of each front"), listed));
}

function showProgress(report) {
  const { evaluations, hypervolume, front_designs: found } = report.progress;
  if (evaluations.length < 2 || !report.front.length) return (byId("progress").parentNode.hidden = true);
  const trace = {
    x: evaluations,
    y: hypervolume,
    customdata: found,
    mode: "lines+markers",
    line: { color: "#0072b2", shape: "hv" },
    marker: { size: 5 },
    hovertemplate: "%{x:,} designs: %{y:.2%}, with %{customdata} on the front<extra></extra>",
  };
  const layout = {
    font: PLOT_FONT,
    height: 320,
    dragmode: false,
    margin: { l: 70, r: 10, t: 10, b: 50 },
    xaxis: { title: { text: "designs evaluated" }, rangemode: "tozero" },
    yaxis: { title: { text: "share of the final hypervolume" }, tickformat: "~%", automargin: true },
  };
  Plotly.newPlot(byId("progress"), [trace], layout, { ...PLOT_CONFIG, displayModeBar: false });
  byId("progress").after(hint("A curve that still climbs at its end asks for a larger budget."));
}

function showRuledOut(report) {
  const line = (name, number, meaning) => {
    const cell = words(name);
    cell.append(element("small", {}, meaning));
    return [cell, count(number), shareCell(number / report.counts.designs)];
  };
  const rows = [
    ...report.infeasible.map((reason) => line(...reason)),
    ...report.failures.map(([failure, number]) => line(failure, number, "feasible, but on no front")),
  ];
  byId("infeasible").append(table(rows, ["", "designs", "of all"]));
  byId("infeasible").parentNode.hidden = !rows.length;
}
