// The tables of functions and of commands, and the callers and callees of the chosen function.

import { currentState, go } from "./address.js";
import { actionRow, button, byId, element, fillPaged, markChosen, nameCell, say, shareCell } from "./dom.js";
import { formatCount, formatPeriod, formatShare, placeOf, plural, shortName } from "./format.js";

/** @import { Costs, FunctionCost } from "./costs.js" */

const PAGE_ROWS = 100;
const CALL_ROWS = 7;
const MOST_LUMPS = 4;
const COLUMNS = /** @type {const} */ (["own", "total", "samples", "name", "object"]);

/** @param {string | undefined} order a column, after `-` if its usual direction is reversed */
function parseOrder(order) {
  const column = COLUMNS.find((name) => name === order?.replace("-", "")) ?? "own";
  const isReversed = Boolean(order?.startsWith("-"));
  return { column, isReversed, isAscending: (column === "name" || column === "object") !== isReversed };
}

/** @param {string | undefined} order */
export function showOrder(order) {
  const { column, isReversed, isAscending } = parseOrder(order);
  for (const name of COLUMNS) {
    const heading = byId(`sort-${name}`);
    heading.onclick = () => go({ sort: name === column && !isReversed ? `-${name}` : name });
    const direction = isAscending ? "ascending" : "descending";
    heading.parentElement?.setAttribute("aria-sort", name === column ? direction : "none");
  }
}

/**
 * @param {FunctionCost[]} rows
 * @param {string | undefined} order
 */
export function sortFunctions(rows, order) {
  const { column, isAscending } = parseOrder(order);
  const sign = isAscending ? 1 : -1;
  return rows.toSorted((a, b) => {
    if (a[column] === b[column]) return b.total - a.total;
    return a[column] < b[column] ? -sign : sign;
  });
}

/**
 * @param {Name} name
 * @param {number} key
 * @param {boolean} isChosen
 * @param {HTMLElement[]} figures
 */
function functionRow(name, key, isChosen, ...figures) {
  const choose = () => go(name.kind === "command" ? { comm: name.name } : { function: String(key) });
  const cells = [...figures, nameCell(shortName(name.name)), element("td", "object", placeOf(name))];
  const row = actionRow(String(key), isChosen, choose, ...cells);
  row.title = `${name.name}\n${placeOf(name)}`;
  return row;
}

/**
 * Code without a name is many functions in one, so it is not ranked among the others.
 * @param {Costs} costs
 * @param {FunctionCost[]} sorted
 * @param {Uint8Array | undefined} matches
 */
export function showFunctions(costs, sorted, matches) {
  const rows = sorted.filter((row) => (matches ? matches[row.key] : row.kind !== "unnamed"));
  const shares = (/** @type {FunctionCost} */ row) =>
    [row.own, row.total].map((period) => shareCell(formatShare(period, costs.period)));
  const count = Math.max(PAGE_ROWS, byId("functions").contains(document.activeElement) ? rowsShown("functions") : 0);
  fillPaged("functions", rows, count, (row) =>
    functionRow(row, row.key, String(row.key) === byId("functions").dataset.chosen, ...shares(row), element("td", "count", formatCount(row.samples))),
  );
  const bound = costs.stacks.event.totals && !costs.isWhole ? " Stacks were pruned, so Total is a lower bound." : "";
  say("functions-note", `${formatCount(rows.length)} ${matches ? "matching" : "in all"}.${bound}`);

  const lumps = sorted.filter((row) => row.kind === "unnamed" && row.own).sort((a, b) => b.own - a.own);
  const unnamed = lumps.reduce((sum, row) => sum + row.own, 0);
  const links = lumps.slice(0, MOST_LUMPS).map((row) => {
    const text = `${row.object} ${formatShare(row.own, costs.period)}`;
    return button("plain link", text, () => go({ function: String(row.key) }));
  });
  byId("unnamed").hidden = !lumps.length;
  byId("unnamed").replaceChildren(
    `${formatShare(unnamed, costs.period)} is in code without a name, which may be many functions and is not ranked:`,
    ...links,
    lumps.length > links.length ? `and ${plural(lumps.length - links.length, "more object")}` : "",
  );
}

/** @param {FunctionCost | undefined} chosen */
export function markChosenFunction(chosen) {
  byId("functions").dataset.chosen = String(chosen?.key);
  markChosen("functions", String(chosen?.key));
}

/** @param {string} id */
const rowsShown = (id) => byId(id).querySelectorAll("td.name").length;

/**
 * @param {Costs} costs
 * @param {Int32Array} shown
 * @param {FunctionCost | undefined} chosen
 */
export function showCalls(costs, shown, chosen) {
  byId("calls").hidden = !chosen;
  if (!chosen) return;
  const { part, event } = costs.stacks;
  say("selected", chosen.name);
  const own = formatPeriod(event.unit, chosen.own);
  const total = formatPeriod(event.unit, chosen.total);
  say("selected-note", `${placeOf(chosen)} · self ${own} · total ${total}. Shares below are of this total.`);
  const cause = part.trust.unresolved.find(({ object }) => object === chosen.object);
  const lacksName = chosen.kind === "unnamed" || chosen.kind === "stripped";
  say("selected-cause", lacksName && cause ? `No name: ${[cause.detail, cause.remedy].filter(Boolean).join("; ")}` : "");

  const { callers, callees } = costs.calls(chosen.key, shown);
  /** @param {{ key: number, period: number }} call */
  const callRow = ({ key, period }) =>
    functionRow(part.names[key], key, false, shareCell(formatShare(period, chosen.total)));
  fillPaged("callers", event.hasStacks ? callers : [], CALL_ROWS, callRow);
  fillPaged("callees", callees, CALL_ROWS, callRow);
  const unrecorded = "Not recorded: the samples have no stacks. Record with perf record -g.";
  const pruned = event.totals ? "Calls in pruned stacks are missing here." : "";
  const noCallees = callees.length ? pruned : pruned || "No sample was taken in a function that it calls.";
  say("callers-note", event.hasStacks ? pruned : unrecorded);
  say("callees-note", event.hasStacks ? noCallees : unrecorded);
}

/** @param {Costs} costs */
export function showCommands(costs) {
  const chosen = currentState().comm;
  const rows = costs.commands();
  say("commands-note", `${formatCount(rows.length)} in all. Click one to select its samples.`);
  fillPaged("commands", rows, PAGE_ROWS, ({ name, period, samples }) =>
    actionRow(
      name,
      name === chosen,
      () => go({ comm: name === chosen ? "" : name }),
      shareCell(formatShare(period, costs.period)),
      element("td", "count", formatCount(samples)),
      nameCell(name),
    ),
  );
}
