// Each group's front: its name, and the colour and dashes that it keeps on any axes.

const DASHES = ["solid", "6px,3px", "2px,3px", "9px,3px,2px,3px", "14px,4px", "9px,3px,2px,3px,2px,3px"];
const MAX_NAMED_FRONTS = 24;
const SELF_EXPLAINED = ["preset", "family", "serving", "software", "phase", "dtype"];

function valueName({ row }, name) {
  if (row[name] == null) return `no ${name}`;
  return SELF_EXPLAINED.includes(name) ? row[name] : `${name} = ${row[name]}`;
}

const groupName = (design, columns) => columns.map((name) => valueName(design, name)).join(", ");

/** These designs by group, in the groups' order. */
function fronts(report, designs) {
  const sorted = designs.toSorted(inTurn(report.group_by.map((name) => orderBy(name))));
  return [...groupBy(sorted, (design) => groupName(design, report.group_by))].map(([name, designs]) => ({ name, designs }));
}

function paletteOf(report, size) {
  if (size <= report.palette.length) return report.palette;
  return Array.from({ length: size }, (_, place) => `hsl(${Math.round((330 * place) / size)}, 70%, ${place % 2 ? 50 : 32}%)`);
}

/** By name, or none for no groups or too many. A system or a family has one colour, and its fronts differ in dashes. */
function frontStyles(report) {
  const groups = fronts(report, report.designs.filter((design) => !isPreset(design) && design.row.meets_constraints));
  if (!report.group_by.length || groups.length > MAX_NAMED_FRONTS) return new Map();
  const firsts = groups.map(({ designs }) => designs[0]);
  const namesBy = (columns, designs = firsts) => distinct(designs.map((design) => groupName(design, columns)));
  const rest = (columns) => report.group_by.filter((name) => !columns.includes(name));
  const sharing = (columns, first) => firsts.filter((design) => groupName(design, columns) === groupName(first, columns));
  const choices = ["preset", "family"].filter((name) => report.group_by.includes(name) && namesBy([name]).length > 1).map((name) => [name]);
  if (groups.length > report.palette.length) choices.push(report.group_by.slice(0, 1));
  const byColour = choices.find((columns) => firsts.every((first) => sharing(columns, first).length <= DASHES.length)) ?? report.group_by;
  const [hues, tags] = [namesBy(byColour), namesBy(rest(byColour))];
  const styleOf = (first) => {
    const hue = groupName(first, byColour);
    const own = tags.length <= DASHES.length ? tags : namesBy(rest(byColour), sharing(byColour, first));
    const colour = String(byColour) === "family" ? report.styles[hue].colour : paletteOf(report, hues.length)[hues.indexOf(hue)];
    return { colour, dash: DASHES[own.indexOf(groupName(first, rest(byColour)))] };
  };
  return new Map(groups.map(({ name }, place) => [name, styleOf(firsts[place])]));
}
