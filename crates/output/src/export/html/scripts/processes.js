// The timeline of processes: when each lived, and when it had samples.

import { go } from "./address.js";
import { actionRow, byId, element, fillRows, nameCell, say } from "./dom.js";
import { formatCount, formatPeriod, formatTime, ticks } from "./format.js";
import { inTimedRun, timedRun } from "./selection.js";

/** @import { Choice, Stacks } from "./stacks.js" */
/** @typedef {Run["processes"][number]} Process */

const PROCESS_ROWS = 40;

/**
 * Shows the processes that lived longest in the selected time, in the order of their starts.
 * @param {Stacks} stacks
 * @param {Choice} choice
 * @param {number} most
 */
export function showProcesses(stacks, choice, most = PROCESS_ROWS) {
  const index = timedRun(stacks, choice);
  const run = stacks.part.runs[index];
  const steps = run?.isSaved ? null : run?.steps;
  byId("processes-view").hidden = !steps;
  byId("more-processes").hidden = true;
  if (!steps) {
    const cause = run?.isSaved ? "A saved or merged profile keeps no times of processes" : "No sample has a time";
    say("processes-note", `${cause}, so there is no timeline.`);
    return;
  }
  const start = (choice.steps?.start ?? 0) * steps.width;
  const end = Math.max(start + 1, Math.min((choice.steps?.end ?? steps.count) * steps.width, steps.duration));
  const overlap = (/** @type {Process} */ one) => Math.min(one.end, end) - Math.max(one.start, start);
  const alive = run.processes.filter((one) => overlap(one) >= 0);
  const periodsOfThread = (/** @type {Map<number | null, Float64Array>} */ byPid) =>
    stacks.part.threads.map((thread) => byPid.get(thread.pid));

  // Among those that live equally long, as on a whole machine, the busy ones matter.
  const { threads } = stacks.part;
  const byThread = new Float64Array(threads.length);
  const inRange = { run: index, steps: choice.steps };
  stacks.eachPlaced(inRange, (cell, period) => {
    byThread[stacks.thread[cell]] += period;
  });
  /** @type {Map<number | null, number>} */
  const costs = new Map();
  for (const [thread, { pid }] of threads.entries()) costs.set(pid, (costs.get(pid) ?? 0) + byThread[thread]);
  const cost = (/** @type {Process} */ one) => costs.get(one.pid) ?? 0;
  const longest = alive.toSorted((a, b) => overlap(b) - overlap(a) || cost(b) - cost(a));
  const heaviest = new Set(alive.toSorted((a, b) => cost(b) - cost(a)).slice(0, most / 2).filter(cost));
  const ranked = [...heaviest, ...longest.filter((one) => !heaviest.has(one))];
  const listed = ranked.filter((one, rank) => rank < most || one.pid === choice.pid);
  listed.sort((a, b) => a.start - b.start || cost(b) - cost(a));

  const byPid = new Map(listed.map(({ pid }) => [pid, new Float64Array(steps.count)]));
  const ofThread = periodsOfThread(byPid);
  stacks.eachPlaced(inRange, (cell, period) => {
    const periods = ofThread[stacks.thread[cell]];
    if (periods && stacks.stepOf(cell) >= 0) periods[stacks.stepOf(cell)] += period;
  });
  const busiest = [...byPid.values()].reduce((peak, periods) => Math.max(peak, ...periods), 1);
  const isTime = stacks.event.unit !== "count";
  const percent = (/** @type {number} */ time) => (100 * (time - start)) / (end - start);

  const rows = listed.map((one) => {
    const from = Math.max(one.start, start);
    const periods = byPid.get(one.pid) ?? new Float64Array();
    const stops = [];
    let sum = 0;
    for (let step = Math.floor(from / steps.width); step * steps.width <= Math.min(one.end, end - 1); step++) {
      const left = Math.max(step * steps.width, from);
      const right = Math.min((step + 1) * steps.width, one.end, end);
      const load = Math.min(1, periods[step] / (isTime ? right - left || 1 : busiest));
      const color = `color-mix(in srgb, var(--accent) ${periods[step] ? 20 + 80 * load : 0}%, var(--life))`;
      stops.push(`${color} 0 ${(100 * (right - from)) / (overlap(one) || 1)}%`);
      sum += periods[step];
    }
    const bar = element("div", "life");
    bar.style.marginLeft = `min(${percent(from)}%, 100% - 2px)`;
    bar.style.width = `${percent(from + overlap(one)) - percent(from)}%`;
    bar.style.backgroundImage = `linear-gradient(to right, ${stops.join(", ")})`;
    const isChosen = one.pid === choice.pid;
    const row = actionRow(
      `${one.pid} ${one.start}`,
      isChosen,
      () => go({ ...inTimedRun(stacks, choice), pid: isChosen ? "" : String(one.pid), tid: "" }),
      nameCell(`${one.name} ${one.pid}`),
      element("td", "count", formatTime(one.end - one.start)),
      element("td", "count", formatPeriod(stacks.event.unit, sum)),
      element("td", "", bar),
    );
    row.title = `${one.name} ${one.pid}, from ${formatTime(one.start)} to ${formatTime(one.end)}`;
    return row;
  });
  fillRows("processes", rows);

  const labels = ticks(start, end - (end - start) / 12, 7).map((time) => {
    const label = element("span", "", formatTime(time));
    label.style.left = `${percent(time)}%`;
    return label;
  });
  byId("processes-axis").replaceChildren(...labels);
  say("processes-cost", { cpu: "CPU time", time: "Time", count: "Events" }[stacks.event.unit]);
  const isCut = listed.length < alive.length;
  const which = isCut ? `The ${listed.length} longest and busiest of ${formatCount(alive.length)}` : `${alive.length} in all`;
  const estimate = run.oneIn > 1 ? ` Costs are estimated from one sample in ${formatCount(run.oneIn)}.` : "";
  say("processes-note", `${which}. Grey is alive without samples.${estimate}`);
  byId("more-processes").hidden = !isCut;
  byId("more-processes").onclick = () => showProcesses(stacks, choice, 4 * most);
}
