// Draws a report from the address. Each step is done again only when what it depends on has changed.

import { Activity } from "./activity.js";
import { currentState, followAddress, go, remembering, rememberingEach, showSwitch } from "./address.js";
import { readColumns, readData } from "./blocks.js";
import { showCode, showCodeNotes } from "./code.js";
import { Costs } from "./costs.js";
import { byId, say, selectById } from "./dom.js";
import { Flame } from "./flame.js";
import { formatShare, placeOf, plural } from "./format.js";
import { markChosenFunction, showCalls, showCommands, showFunctions, showOrder, sortFunctions } from "./functions.js";
import { FrameTree, showLegend } from "./graph.js";
import { showCaveats, showFigures, showTitle } from "./header.js";
import { showProcesses } from "./processes.js";
import { parseSearch } from "./search.js";
import { findOptions, readChoice, SELECTION_KEYS, showSelection, showSelectors } from "./selection.js";
import { isEverything, Stacks } from "./stacks.js";
import { showTrust } from "./trust.js";

/** @import { State } from "./address.js" */
/** @import { FunctionCost } from "./costs.js" */
/** @import { StackFrame } from "./graph.js" */
/** @import { Choice } from "./stacks.js" */

/** @type {{ description: ReportData, blocks: Uint8Array[] }} */
const { description: report, blocks } = await readData();
const views = report.parts.flatMap((part) => part.events.map((event) => ({ part, event })));
/** @type {Flame<StackFrame>} */
const flame = new Flame();
const activity = new Activity();

/**
 * Marks the names that a search finds, and says what share of the samples has one.
 * @param {Costs} costs
 * @param {string | undefined} text
 * @param {boolean} splitsInlined
 */
function search(costs, text, splitsInlined) {
  say("search-problem", "");
  byId("matched").textContent = "";
  if (!text) return undefined;
  const { part, event } = costs.stacks;
  const { finds, problem } = parseSearch(text);
  const found = part.names.map((name) => finds(name.name, placeOf(name)));
  const isHidden = (/** @type {number} */ key) => !splitsInlined && part.names[key].kind === "inlined";
  const matches = Uint8Array.from(found, (isFound, key) => Number(isFound && !isHidden(key)));
  let period = costs.matched(matches);
  if (event.totals && costs.isWhole) {
    for (const [key, total] of Object.entries(event.totals)) if (matches[Number(key)]) period = Math.max(period, total);
  }
  const hidden = found.filter((isFound, key) => isFound && isHidden(key)).length;
  const more = hidden ? `; ${plural(hidden, "more name")} with “Inlined calls”` : "";
  byId("matched").textContent = `${event.totals ? "At least " : ""}${formatShare(period, costs.period)} matched${more}`;
  say("search-problem", problem);
  return matches;
}

/**
 * @param {FunctionCost[]} functions
 * @param {string | undefined} key
 */
function chosenFunction(functions, key) {
  const named = functions.filter(({ kind }) => kind !== "unnamed");
  const hottest = () => named.reduce((best, row) => (row.own > best.own ? row : best), named[0]);
  return functions.find((row) => String(row.key) === key) ?? hottest() ?? functions[0];
}

const wholeCosts = remembering((/** @type {Stacks} */ stacks) => new Costs(stacks, {}));

const steps = {
  stacks: remembering((/** @type {(typeof views)[number]} */ { part, event }) => {
    showTrust(part);
    return new Stacks(part, event, readColumns(blocks[event.block]));
  }),
  choice: remembering((/** @type {Stacks} */ stacks, /** @type {(string | undefined)[]} */ ..._selection) =>
    readChoice(stacks, currentState()),
  ),
  costs: remembering((/** @type {Stacks} */ stacks, /** @type {Choice} */ choice) => {
    const costs = isEverything(choice) ? wholeCosts(stacks) : new Costs(stacks, choice);
    showSelection(costs, choice);
    showCaveats(costs, report.filters.length > 0);
    showCommands(costs);
    showProcesses(stacks.byCommand, choice);
    activity.show(stacks.byCommand, choice);
    return costs;
  }),
  options: remembering(findOptions),
  selectors: remembering(showSelectors),
  shown: remembering((/** @type {Stacks} */ stacks, /** @type {boolean} */ splitsInlined) => {
    showLegend(stacks, splitsInlined);
    return stacks.shownAs(splitsInlined);
  }),
  functions: rememberingEach((/** @type {Costs} */ costs, /** @type {Int32Array} */ shown) => costs.functions(shown)),
  figures: remembering(showFigures),
  sortButtons: remembering(showOrder),
  sorted: rememberingEach(sortFunctions),
  search: remembering(search),
  tree: rememberingEach(
    (/** @type {Costs} */ costs, /** @type {Int32Array} */ shown, /** @type {boolean} */ isInverted) =>
      new FrameTree(costs, shown, isInverted),
  ),
  graph: remembering((/** @type {FrameTree} */ tree, /** @type {Uint8Array | undefined} */ matches) =>
    tree.graph(matches),
  ),
  flame: remembering(flame.show.bind(flame)),
  table: remembering(showFunctions),
  calls: remembering(showCalls),
  codeNotes: remembering(showCodeNotes),
  code: remembering(showCode),
};

/** @param {State} state */
function drawReport(state) {
  const view = views.find(({ event }) => event.name === state.event) ?? views[0];
  selectById("event").value = view.event.name;
  showSwitch("inverted", state);
  showSwitch("inlined", state);
  const splitsInlined = Boolean(state.inlined);

  const stacks = steps.stacks(view);
  const choice = steps.choice(stacks, ...SELECTION_KEYS.map((key) => state[key]));
  const costs = steps.costs(stacks, choice);
  steps.selectors(stacks, choice, steps.options(stacks.byCommand, choice.run, choice.pid));
  const shown = steps.shown(stacks, splitsInlined);
  const functions = steps.functions(costs, shown);
  steps.figures(costs, choice, functions);
  const matches = steps.search(costs, state.search, splitsInlined);
  steps.flame(steps.graph(steps.tree(costs, shown, Boolean(state.inverted)), matches), state.zoom ?? "");
  const chosen = chosenFunction(functions, state.function);
  steps.sortButtons(state.sort);
  steps.table(costs, steps.sorted(functions, state.sort), matches);
  markChosenFunction(chosen);
  steps.calls(costs, shown, chosen);
  steps.code(stacks, chosen?.key);
  steps.codeNotes(stacks, chosen?.key, costs.isWhole, report.hasSource);
}

showTitle(report);
const eventChoice = selectById("event");
for (const { event } of views) {
  eventChoice.add(new Option(event.samples ? event.name : `${event.name} (no samples)`, event.name));
}
eventChoice.onchange = () => go({ event: eventChoice.value, zoom: "", function: "" });
followAddress(drawReport);
