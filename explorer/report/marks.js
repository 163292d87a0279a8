// Marks as they lie on the screen: which one the pointer means, and where a name has room.

const REACH_PX = 12;
const STAR_MIDDLE_PX = 5;
const NAME_PX = { letter: 7, line: 18 };
const NAME_GAPS_PX = [14, 30, 50, 75, 105, 140];
const NAME_SIDES = [[1, -1], [1, 0], [1, 1], [-1, -1], [-1, 0], [-1, 1], [0, -1], [0, 1]];

const alongAxis = (axis, value) => (axis.type === "log" ? Math.log10(value) : value);

/** The plotting area's box in the window, and a function from a point's values to its pixels in that box. */
function screenOf(chart) {
  const box = chart.querySelector(".nsewdrag").getBoundingClientRect();
  const share = (axis, value) => (alongAxis(axis, value) - axis.range[0]) / (axis.range[1] - axis.range[0]);
  const pixels = (x, y) => [box.width * share(chart.layout.xaxis, x), box.height * (1 - share(chart.layout.yaxis, y))];
  return { box, pixels };
}

/** A star's middle comes first, then a solid mark under the pointer, then the rest of a star. */
function handicapPx({ meta: role, marker }, distance) {
  if (role === "other" || distance > marker.size / 2 + 1) return 2 * REACH_PX;
  return role === "front" ? 0 : distance <= STAR_MIDDLE_PX ? -REACH_PX : MARK_PX.front;
}

/** Plotly picks the nearest centre, which is often a faint dot hidden under the mark that was meant. */
function markAt(chart, event) {
  const { box, pixels } = screenOf(chart);
  let best = { cost: Infinity };
  chart.data.forEach((trace, curveNumber) => {
    if (!trace.meta || trace.visible === "legendonly") return;
    trace.customdata.forEach((place, pointNumber) => {
      const [x, y] = pixels(trace.x[pointNumber], trace.y[pointNumber]);
      const distance = Math.hypot(box.left + x - event.clientX, box.top + y - event.clientY);
      const cost = distance + handicapPx(trace, distance);
      if (distance <= REACH_PX && cost < best.cost) best = { cost, place, curveNumber, pointNumber };
    });
  });
  return best.cost < Infinity ? best : null;
}

function pickMarks(chart, open) {
  const under = (event) => (event.target.matches(".nsewdrag") ? markAt(chart, event) : null);
  chart.on("plotly_beforehover", () => false);
  chart.onmousemove = (event) => {
    const mark = under(event);
    if (mark) Plotly.Fx.hover(chart, [{ curveNumber: mark.curveNumber, pointNumber: mark.pointNumber }]);
    else Plotly.Fx.unhover(chart);
  };
  chart.onclick = (event) => {
    const mark = under(event);
    if (mark) open(mark.place);
  };
}

/** Plotly's annotations for `names`, each of a design and a text, so that none covers another or leaves the frame. */
function placeNames(chart, names, front, x, y) {
  const { box, pixels } = screenOf(chart);
  const inside = ([left, top, right = left, bottom = top]) => left >= 0 && top >= 0 && right <= box.width && bottom <= box.height;
  const centreOf = ({ row }) => (row[x] == null || row[y] == null ? [NaN, NaN] : pixels(row[x], row[y]));
  const boxOf = (design, size) => around(...centreOf(design), size / 2, size / 2);
  const taken = [...names.map(({ design }) => boxOf(design, MARK_PX.real)), ...front.map((design) => boxOf(design, MARK_PX.front))];
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `12px ${PLOT_FONT.family}` });
  return names.filter(({ design }) => inside(centreOf(design))).flatMap(({ design, text }) => {
    const [[across, down], halfWidth, halfHeight] = [centreOf(design), ruler.measureText(text).width / 2 + 4, NAME_PX.line / 2];
    const spots = NAME_GAPS_PX.flatMap((gap) =>
      NAME_SIDES.map(([right, below]) => {
        const [ax, ay] = [right * (gap + halfWidth), below * (gap + halfHeight)];
        return { ax, ay, box: around(across + ax, down + ay, halfWidth, halfHeight) };
      }),
    );
    // A name with no room is left to the hover, and to the buttons under the chart.
    const spot = spots.find(({ box }) => inside(box) && !taken.some((other) => overlap(box, other)));
    if (!spot) return [];
    taken.push(spot.box);
    const at = { x: alongAxis(chart.layout.xaxis, design.row[x]), y: alongAxis(chart.layout.yaxis, design.row[y]) };
    const look = { font: { size: 12 }, bgcolor: "#fffc", borderpad: 0, arrowhead: 0, arrowwidth: 0.8, standoff: 8 };
    return [{ ...at, ...look, name: String(design.place), text: inert(text), ax: spot.ax, ay: spot.ay, captureevents: true }];
  });
}

const around = (x, y, halfWidth, halfHeight) => [x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight];
const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
