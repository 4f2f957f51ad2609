// The title, the main figures, and what a reader must know before believing the rest.

import { byId, element, say, showFacts } from "./dom.js";
import { formatCount, formatPeriod, formatShare, formatTime, plural, runName } from "./format.js";
import { timedRun } from "./selection.js";
import { sum } from "./trust.js";

/** @import { Costs, FunctionCost } from "./costs.js" */
/** @import { Choice } from "./stacks.js" */

const MOST_NAMED_RUNS = 50;
/** A smaller share of broken stacks is left to the trust summary. */
const NOTABLE_SHARE = 0.01;

/** @param {ReportData} report */
export function showTitle({ parts: [{ runs, trust, events }], filters }) {
  const title = runs.length === 1 ? runName(runs[0]) : plural(runs.length, "recording");
  document.title = `${title} – fastreport`;
  say("title", title);
  const subtitle = runs.length === 1 ? runs[0].command : runs.slice(0, MOST_NAMED_RUNS).map(runName).join(", ");
  say("subtitle", subtitle);
  byId("subtitle").title = subtitle;

  const kept = sum(events.map((event) => event.samples));
  const isPart = kept < trust.samples;
  const counts = isPart ? ` It holds ${formatCount(kept)} of the ${formatCount(trust.samples)} samples read.` : "";
  const how = filters.length ? [" with ", element("code", "", filters.join(" "))] : [" when its profile was saved"];
  byId("filters").hidden = !filters.length && !(isPart && runs.some((run) => run.isSaved));
  byId("filters").replaceChildren(
    element("strong", "", "This report was filtered"),
    ...how,
    `.${counts} Shares are of what is left.`,
  );
}

/**
 * @param {Costs} costs
 * @param {Choice} choice
 * @param {FunctionCost[]} functions
 */
export function showFigures(costs, choice, functions) {
  const { stacks } = costs;
  const { part, event } = stacks;
  /** @type {Parameters<typeof showFacts>[0]} */
  const facts = [{ name: "Samples", value: formatCount(costs.samples) }];
  if (event.unit === "cpu") {
    facts.push({ name: "CPU time", value: formatTime(costs.period - costs.idlePeriod) });
    if (costs.idlePeriod) facts.push({ name: "Idle", value: formatTime(costs.idlePeriod) });
  } else {
    const name = event.unit === "time" ? "Thread time" : "Event count";
    facts.push({ name, value: formatPeriod(event.unit, costs.period) });
  }
  const run = part.runs.length === 1 || choice.run !== undefined ? part.runs[timedRun(stacks, choice)] : undefined;
  if (run?.steps) facts.push({ name: "Duration", value: `${run.isSaved ? "≈ " : ""}${formatTime(run.steps.duration)}` });
  if (run?.cpus) facts.push({ name: "CPUs", value: formatCount(run.cpus) });
  if (costs.samples) {
    const named = functions.filter(({ kind }) => kind !== "unnamed" && kind !== "stripped");
    facts.push({ name: "Named", value: formatShare(sum(named.map((row) => row.samples)), costs.samples) });
  }
  const scope = part.events.length > 1 ? ", all events" : "";
  const { lost_samples, damage } = part.trust;
  if (lost_samples) facts.push({ name: `Lost samples${scope}`, value: formatCount(lost_samples), isWarning: true });
  if (damage.length) facts.push({ name: "Damaged places", value: formatCount(damage.length), isWarning: true });
  showFacts(facts);
}

/**
 * Says why the flame graph is empty, flat or not to be believed.
 * @param {Costs} costs
 * @param {boolean} isFiltered
 */
export function showCaveats(costs, isFiltered) {
  const { part, event } = costs.stacks;
  const { trust } = part;
  const lines = [];
  if (!event.samples) {
    const subject = event.name ? `samples of ${event.name}` : "samples";
    lines.push(isFiltered ? `There are no ${subject} that pass the filters.` : `No ${subject} were recorded.`);
  } else if (!costs.samples && !costs.period) {
    lines.push("No samples are in this selection.");
  } else if (!event.hasStacks) {
    lines.push("The samples have no stacks, so there are no callers. Record with perf record -g.");
  } else {
    const ofAll = part.events.length > 1 ? " of all events" : "";
    const isNotable = (/** @type {number} */ count) => count >= NOTABLE_SHARE * trust.samples;
    const share = (/** @type {number} */ count) => `${formatShare(count, trust.samples)} of the stacks${ofAll}`;
    for (const [reason, count] of Object.entries(trust.cut_stacks).filter(([, stacks]) => isNotable(stacks))) {
      lines.push(`${share(count)} end early: ${[reason, part.remedies[reason]].filter(Boolean).join("; ")}.`);
    }
    const astray = Object.entries(trust.missing_frame_pointers).sort(([, a], [, b]) => b - a);
    const count = Math.min(trust.samples, sum(astray.map(([, stacks]) => stacks)));
    if (astray.length && isNotable(count)) {
      const cause = `pass through code without frame pointers, most in ${astray[0][0]}, and so lack callers`;
      lines.push(`About ${share(count)} ${cause}; ${part.framePointerRemedy}.`);
    }
    if (event.totals) {
      lines.push("The lightest stacks keep only their sampled function, under [pruned], to keep this page small.");
    }
  }
  byId("caveats").hidden = !lines.length;
  byId("caveats").replaceChildren(...lines.map((line) => element("p", "", line)));
}
