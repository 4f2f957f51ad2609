// Draws a comparison from the address: the verdicts, and the differential flame graph.

import { followAddress, go, remembering, showSwitch } from "./address.js";
import { readData } from "./blocks.js";
import { byId, element, fillPaged, nameCell, actionRow, say, selectById, showFacts, swatch } from "./dom.js";
import { Flame, NARROW_SWATCH } from "./flame.js";
import { formatCount, formatPeriod, formatShare, plural, shortName } from "./format.js";
import { parseSearch } from "./search.js";

/** @import { State } from "./address.js" */
/** @import { Graph } from "./flame.js" */

/**
 * @typedef {object} DiffFrame
 * @property {number} key
 * @property {string} name
 * @property {number} period its width
 * @property {number} before with what it calls
 * @property {number} after
 * @property {number} ownChange
 * @property {boolean} isMatch
 * @property {boolean} holdsMatch
 * @property {DiffFrame[]} children
 */

const VERDICT_ROWS = 100;
/** A smaller change of the typical function is not worth a word. */
const NOTABLE_DRIFT = 0.02;

/** @param {number} strength from -1, for the largest fall, to 1 */
const changeColor = (strength) =>
  `hsl(${strength < 0 ? 215 : 5} ${95 * Math.abs(strength) ** 0.35}% ${86 - 17 * Math.sqrt(Math.abs(strength))}%)`;

/**
 * @param {Unit} unit
 * @param {number} change
 */
const formatChange = (unit, change) => `${change < 0 ? "−" : "+"}${formatPeriod(unit, Math.abs(change))}`;

/** @param {Change} change */
const formatRatio = ({ before, after }) => (before ? `${(after / before).toFixed(2)}x` : "new");

/**
 * @param {DiffEvent} event
 * @param {boolean} showsBefore whether widths are the costs before
 * @param {string | undefined} text what is searched for
 * @returns {Graph<DiffFrame>}
 */
function diffGraph(event, showsBefore, text) {
  const search = text ? parseSearch(text) : undefined;
  const found = event.names.map((name) => Boolean(search?.finds(name, "")));
  /** @type {(key: number, before: number, after: number) => DiffFrame} */
  const makeFrame = (key, before, after) => {
    const name = event.names[key] ?? "all";
    const isMatch = found[key] ?? false;
    return { key, name, period: 0, before, after, ownChange: after - before, isMatch, holdsMatch: isMatch, children: [] };
  };
  const frames = [makeFrame(-1, 0, 0)];
  const path = [frames[0]];
  for (const { name, depth, before, after } of event.frames) {
    const frame = makeFrame(name, before, after);
    path.length = depth;
    path[depth - 1].children.push(frame);
    path.push(frame);
    frames.push(frame);
  }
  for (const frame of frames.toReversed()) {
    for (const child of frame.children) {
      frame.before += child.before;
      frame.after += child.after;
      frame.holdsMatch ||= child.holdsMatch;
    }
    frame.period = showsBefore ? frame.before : frame.after;
    frame.children = frame.children.filter((child) => child.period);
  }
  const largest = frames.reduce((most, frame) => Math.max(most, Math.abs(frame.ownChange)), 1);
  const cost = (/** @type {number} */ period) => formatPeriod(event.unit, period);
  return {
    root: frames[0],
    children: (frame) => frame.children,
    label: (frame) => shortName(frame.name),
    color: (frame) => changeColor(frame.ownChange / largest),
    describe({ name, before, after, ownChange }) {
      const changes = `${formatChange(event.unit, after - before)} in all, ${formatChange(event.unit, ownChange)} itself`;
      return { title: name, note: `${cost(before)} before, ${cost(after)} after · ${changes}` };
    },
    isMatch: (frame) => frame.isMatch,
    holdsMatch: (frame) => frame.holdsMatch,
    choose: () => ({}),
  };
}

/** @param {DiffEvent} event */
function showTotals({ unit, total, runs, drift, rows }) {
  const verdicts = { more: "Costs more", less: "Costs less", noise: "Within noise" };
  showFacts([
    { name: `Before, ${plural(runs[0], "run")}`, value: formatPeriod(unit, total.before) },
    { name: `After, ${plural(runs[1], "run")}`, value: formatPeriod(unit, total.after) },
    { name: "Change", value: `${formatChange(unit, total.after - total.before)} (${formatRatio(total)})` },
    { name: "Noise", value: `±${formatPeriod(unit, total.noise)}` },
    { name: "Total", value: verdicts[total.verdict], isWarning: total.verdict === "more" },
  ]);
  const count = (/** @type {string} */ verdict) => formatCount(rows.filter((row) => row.verdict === verdict).length);
  const percent = `${drift > 1 ? "+" : ""}${(100 * (drift - 1)).toFixed(0)}%`;
  const machine = Math.abs(drift - 1) < NOTABLE_DRIFT ? "" : ` The typical function changed by ${percent}, which is counted as noise.`;
  say("verdicts-note", `Beyond noise: ${count("more")} more, ${count("less")} less. Costs are the mean of a run.${machine}`);
}

/**
 * @param {DiffEvent} event
 * @param {string | undefined} text what is searched for
 */
function showVerdicts({ unit, total, rows, rowsLeftOut }, text) {
  const search = text ? parseSearch(text) : undefined;
  const found = rows.filter(({ name, object }) => search?.finds(name, object) ?? true);
  say("search-problem", search?.problem ?? "");
  byId("matched").textContent = search ? `${plural(found.length, "row")} matched` : "";
  say("rows-left-out", rowsLeftOut ? `${formatCount(rowsLeftOut)} more rows, all within noise, are left out.` : "");
  fillPaged("verdicts", found, VERDICT_ROWS, (row) => {
    const figures = [
      formatPeriod(unit, row.before),
      formatPeriod(unit, row.after),
      formatChange(unit, row.after - row.before),
      formatRatio(row),
      `±${formatPeriod(unit, row.noise)}`,
      formatShare(row.before, total.before),
      formatShare(row.after, total.after),
    ];
    const sampled = row.name.split(";").at(-1) ?? "";
    const pattern = `^${sampled.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")}$`;
    const line = actionRow(
      `${row.name} ${row.object}`,
      false,
      () => go({ search: text === pattern ? "" : pattern }),
      element("td", `verdict ${row.verdict}`, row.verdict),
      ...figures.map((figure) => element("td", "count", figure)),
      nameCell(shortName(row.name)),
      element("td", "object", row.object),
    );
    line.title = row.name;
    return line;
  });
}

/** @param {DiffData} diff */
function startDiff({ sides, filters, events }) {
  const [before, after] = sides.map(({ inputs }) => (inputs.length > 1 ? `${inputs[0]} and ${inputs.length - 1} more` : inputs[0]));
  say("title", `${before} → ${after}`);
  document.title = `${before} → ${after} – fastreport diff`;
  byId("filters").hidden = !filters.length;
  byId("filters").append(element("strong", "", "This comparison was filtered"), " with ", element("code", "", filters.join(" ")));
  const warnings = sides.flatMap((side, index) => side.warnings.map((line) => `${index ? "After" : "Before"}: ${line}`));
  byId("warnings-section").hidden = !warnings.length;
  byId("warnings").append(...warnings.map((line) => element("p", "", line)));
  byId("legend").append(
    swatch(changeColor(1), "costs more itself"),
    swatch(changeColor(-1), "costs less itself"),
    swatch(NARROW_SWATCH, "too narrow"),
  );
  const choice = selectById("event");
  for (const { name } of events) choice.add(new Option(name, name));
  choice.onchange = () => go({ event: choice.value, zoom: "" });

  /** @type {Flame<DiffFrame>} */
  const flame = new Flame();
  const graph = remembering(diffGraph);
  const verdicts = remembering(showVerdicts);
  followAddress((/** @type {State} */ state) => {
    const event = events.find(({ name }) => name === state.event) ?? events[0];
    choice.value = event.name;
    showSwitch("before", state);
    showTotals(event);
    verdicts(event, state.search);
    const isFlat = event.frames.every(({ depth }) => depth === 1);
    say("caveats", isFlat ? "The samples have no stacks, so there are no callers. Record with perf record -g." : "");
    flame.show(graph(event, Boolean(state.before), state.search), state.zoom ?? "");
  });
}

startDiff((await readData()).description);
