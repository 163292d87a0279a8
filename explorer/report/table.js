// The marked front as a sortable table, and as a CSV file.

const MAX_TABLE_ROWS = 1000;

/** Returns the functions that show a front and highlight a design. */
function startTable(report, choose) {
  const preset = byId("table-preset");
  let [front, designs, sorted, chosen, lines] = [null, [], null, null, new Map()];

  function fill() {
    designs = front.designs.filter(({ row }) => !preset.selectedIndex || row.preset === preset.value);
    const telling = report.differing([...report.group_by, "preset", "bottleneck", ...report.derived, ...report.varied], designs);
    const firstWith = (name) => designs.findIndex(({ row }) => row[name] != null);
    telling.sort((a, b) => firstWith(a) - firstWith(b)); // the knobs of the first rows' family come first
    if (sorted) designs.sort(orderBy(sorted.name, sorted.sign));
    const leading = [...front.goals.map(({ column }) => column), ...report.ranked, ...(front.isOwn ? ["front_chance"] : [])];
    const names = distinct(["design_id", ...leading, ...telling]).filter((name) => designs.some(({ row }) => row[name] != null));
    const line = (design) => {
      const cells = names.map((name) => element("td", {}, report.shown(design, name)));
      const onkeydown = (event) => onRowKey(event, () => choose(design, true));
      const className = design === chosen ? "chosen" : "";
      return element("tr", { onclick: () => choose(design, true), onkeydown, tabIndex: -1, className }, ...cells);
    };
    lines = new Map(designs.slice(0, MAX_TABLE_ROWS).map((design) => [design, line(design)]));
    const head = element("thead", {}, element("tr", {}, ...names.map(header)));
    byId("front").replaceChildren(head, element("tbody", {}, ...lines.values()));
    byId("front").parentNode.scrollTop = 0;
    makeTabStop(lines.get(chosen) ?? lines.values().next().value);
    const cut = designs.length > MAX_TABLE_ROWS ? ` The first ${count(MAX_TABLE_ROWS)} rows are listed; the CSV has all.` : "";
    byId("table-hint").replaceChildren(designs.length > 1 ? `Click a heading to sort, or a row to open it.${cut}` : "");
  }

  function header(name) {
    const sign = sorted?.name === name ? sorted.sign : 0;
    const onclick = ({ currentTarget: { cellIndex } }) => {
      sorted = { name, sign: -sign || signOf(report.column.get(name).better) }; // the best first
      fill();
      byId("front").querySelectorAll("th button")[cellIndex].focus({ preventScroll: true });
    };
    const cell = element("th", { title: report.column.get(name).meaning, onclick }, element("button", { type: "button" }, name));
    if (sign) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    return cell;
  }

  preset.addEventListener("change", fill);
  byId("download").addEventListener("click", () => download(report, designs));
  return {
    show(marked) {
      [front, sorted] = [marked, null];
      const title = `${counted(front.designs.length, "design")} on the front of ${front.goals.map(goalText).join(", ")}`;
      byId("table-title").replaceChildren(title);
      byId("front").closest("section").hidden = !front.designs.length;
      fillSelect(preset, ["all", ...distinct(front.designs.map(({ row }) => row.preset))], preset.value);
      preset.parentNode.hidden = preset.length <= 2;
      fill();
    },
    highlight(design) {
      lines.get(chosen)?.classList.remove("chosen");
      lines.get((chosen = design))?.classList.add("chosen");
    },
  };
}

/** The rows are one stop for Tab, and the arrow keys move among them. */
function makeTabStop(line) {
  if (!line) return;
  line.parentNode.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  line.tabIndex = 0;
}

function onRowKey(event, open) {
  const line = event.currentTarget;
  const { firstChild: Home, lastChild: End } = line.parentNode;
  const next = { ArrowUp: line.previousSibling, ArrowDown: line.nextSibling, Home, End }[event.key];
  if (event.key === "Enter" || event.key === " ") {
    open();
  } else if (next) {
    makeTabStop(next);
    next.focus();
  } else {
    return;
  }
  event.preventDefault();
}

function download(report, designs) {
  const names = report.columns.map(({ name }) => name).filter((name) => designs.some(({ row }) => row[name] != null));
  const rows = [names, ...designs.map(({ row }) => names.map((name) => row[name]))];
  const text = rows.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "front.csv" }).click();
}

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[=+\-@\t\r]/.test(value) ? `'${value}` : value; // a spreadsheet would run such a cell
  return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
