// The trust summary: how the samples were attributed, and what the recordings lost.

import { byId, element, say, swatch } from "./dom.js";
import { formatCount, formatShare } from "./format.js";

const MOST_TRUST_ROWS = 500;

/** @param {number[]} counts */
export const sum = (counts) => counts.reduce((total, count) => total + count, 0);

/** @typedef {{ count: number, cells: string[] }} TrustRow */

/** @param {Part} part */
export function showTrust({ trust, events, remedies, framePointerRemedy }) {
  const buckets = Object.entries({
    exact: trust.exact,
    recovered: sum(Object.values(trust.recovered)),
    unresolved: sum(trust.unresolved.map((entry) => entry.samples)),
  });
  const share = (/** @type {number} */ count) => formatShare(count, trust.samples);
  const meter = element("div", "meter");
  for (const [name, count] of buckets) {
    Object.assign(meter.appendChild(element("span", "")).style, { width: share(count), background: `var(--${name})` });
  }
  const legend = buckets.map(([name, count]) => swatch(`var(--${name})`, `${formatCount(count)} ${name} (${share(count)})`));
  byId("trust-legend").replaceChildren(...legend);
  const scope = events.length > 1 ? ", of all events together" : "";
  say("trust-note", `All ${formatCount(trust.samples)} samples that were read${scope}, whatever is selected.`);

  /** @type {(counts: Record<string, number>, cells: (name: string, count: number) => string[]) => TrustRow[]} */
  const rowsOf = (counts, cells) =>
    Object.entries(counts)
      .filter(([, count]) => count)
      .map(([name, count]) => ({ count, cells: cells(name, count) }));
  const unresolved = trust.unresolved.map(({ samples, object, reason, detail, remedy }) => ({
    count: samples,
    cells: [share(samples), object, detail ? `${reason}: ${detail}` : reason, remedy],
  }));
  const recovered = rowsOf(trust.recovered, (rule, count) => [share(count), rule]);
  const cut = rowsOf(trust.cut_stacks, (reason, count) => [share(count), reason, remedies[reason] ?? ""]);
  const astray = rowsOf(trust.missing_frame_pointers, (object, count) => [share(count), object, framePointerRemedy]);
  const losses = {
    "samples lost": trust.lost_samples,
    "records lost": trust.lost_records,
    "times throttled": trust.throttles,
  };
  const damage = trust.damage.map(({ bytes_lost, file, offset, cause }) => ({
    count: bytes_lost,
    cells: [file, `0x${offset.toString(16)}`, cause],
  }));
  const notesLeft = trust.notes.length - MOST_TRUST_ROWS;
  byId("trust").replaceChildren(
    meter,
    ...trustTable("Unresolved", ["Samples", "Share", "Object", "Reason", "Remedy"], unresolved),
    ...trustTable("Recovered", ["Samples", "Share", "Rule"], recovered),
    ...trustTable("Stacks cut short", ["Stacks", "Share", "Reason", "Remedy"], cut),
    ...trustTable("Stacks through code without frame pointers", ["Stacks", "Share", "Object", "Remedy"], astray),
    ...trustTable("Lost while recording", ["Count", "What"], rowsOf(losses, (what) => [what])),
    ...trustTable("Gaps in hardware trace", ["Count", "Cause"], rowsOf(trust.trace_losses, (cause) => [cause])),
    ...trustTable("Damage", ["Bytes", "File", "Offset", "Cause"], damage),
    ...(trust.notes.length ? [element("h3", "", "Notes")] : []),
    ...trust.notes.slice(0, MOST_TRUST_ROWS).map((note) => element("p", "muted", note)),
    ...(notesLeft > 0 ? [element("p", "muted", `${formatCount(notesLeft)} more are left out.`)] : []),
  );
}

/**
 * A heading and a table whose first column is a count, or nothing if there are no rows.
 * @param {string} title
 * @param {string[]} columns
 * @param {TrustRow[]} rows
 */
function trustTable(title, columns, rows) {
  if (!rows.length) return [];
  const isFigure = (/** @type {number} */ index) => index === 0 || columns[index] === "Share";
  /** @type {(tag: string, cells: string[]) => HTMLElement} */
  const line = (tag, cells) =>
    element("tr", "", ...cells.map((cell, index) => element(tag, isFigure(index) ? "count" : "", cell)));
  const largest = rows.sort((a, b) => b.count - a.count).slice(0, MOST_TRUST_ROWS);
  const lines = largest.map(({ count, cells }) => line("td", [formatCount(count), ...cells]));
  const heading = rows.length > lines.length ? `${title} (the largest ${lines.length} of ${rows.length})` : title;
  const box = element("div", "scroll", element("table", "", line("th", columns), ...lines));
  box.tabIndex = 0;
  return [element("h3", "", heading), box];
}
