// Selecting samples: from the address to a choice, and the controls that change it.

import { go } from "./address.js";
import { byId, element, inputById, say, selectById } from "./dom.js";
import { formatCount, formatShare, formatTime, runName } from "./format.js";

/** @import { State } from "./address.js" */
/** @import { Costs } from "./costs.js" */
/** @import { Choice, Stacks } from "./stacks.js" */

const MOST_OPTIONS = 300;
const SECOND = 1e9;
const VIEW_FLAGS = new Map([
  ["off-cpu", ["--off-cpu"]],
  ["wall-clock", ["--wall"]],
]);
export const SELECTION_KEYS = ["recording", "pid", "tid", "cpu", "comm", "from", "to"];
const NO_SELECTION = Object.fromEntries(SELECTION_KEYS.map((key) => [key, ""]));

/** @param {string | undefined} text */
const numberIn = (text) => (text && Number.isFinite(Number(text)) ? Number(text) : undefined);

/**
 * The recording whose activity is shown. Each has a clock of its own.
 * @param {Stacks} stacks
 * @param {Choice} choice
 */
export const timedRun = (stacks, choice) => choice.run ?? stacks.event.loads[0]?.run ?? 0;

/**
 * The change of address that goes with selecting something in that recording.
 * @param {Stacks} stacks
 * @param {Choice} choice
 * @returns {State}
 */
export const inTimedRun = (stacks, choice) =>
  stacks.part.runs.length > 1 ? { recording: String(timedRun(stacks, choice)) } : {};

/**
 * @param {Steps} steps
 * @param {number} step
 */
const secondsAt = (steps, step) => String((step * steps.width) / SECOND);

/**
 * @param {Steps} steps
 * @param {number} start
 * @param {number} end
 */
export const rangeState = (steps, start, end) => ({ from: secondsAt(steps, start), to: secondsAt(steps, end) });

/**
 * @param {Stacks} stacks
 * @param {State} state
 * @returns {Choice}
 */
export function readChoice(stacks, state) {
  const { runs } = stacks.part;
  const run = numberIn(state.recording);
  /** @type {Choice} */
  const choice = {
    run: run !== undefined && runs[run] ? run : undefined,
    pid: numberIn(state.pid),
    tid: numberIn(state.tid),
    cpu: numberIn(state.cpu),
    command: state.comm,
  };
  const timed = runs[timedRun(stacks, choice)];
  const from = numberIn(state.from);
  const to = numberIn(state.to);
  if (timed?.steps && !timed.isSaved && (from ?? to) !== undefined) {
    const { width, count } = timed.steps;
    const start = Math.min(Math.max(Math.round(((from ?? 0) * SECOND) / width), 0), count - 1);
    const end = Math.min(Math.max(Math.round(((to ?? Infinity) * SECOND) / width), start + 1), count);
    choice.steps = { start, end };
    if (runs.length > 1) choice.run = timedRun(stacks, choice);
  }
  return choice;
}

/** @typedef {{ value: number, label: string, period: number }} Option */

/**
 * The processes, threads and CPUs that there are to choose from.
 * @param {Stacks} stacks
 * @param {number | undefined} run
 * @param {number | undefined} pid only the threads of this process are listed
 */
export function findOptions(stacks, run, pid) {
  const { threads } = stacks.part;
  const byThread = new Float64Array(threads.length);
  /** @type {Map<number, Option>} */
  const cpus = new Map();
  /** @type {Map<number, Option>} */
  const pids = new Map();
  /** @type {Map<number, Option>} */
  const tids = new Map();
  /** @type {(options: Map<number, Option>, value: number, label: string, period: number) => void} */
  const add = (options, value, label, period) => {
    const known = options.get(value);
    if (known) known.period += period;
    else options.set(value, { value, label, period });
  };
  stacks.eachPlaced({ run }, (cell, period) => {
    byThread[stacks.thread[cell]] += period;
    if (stacks.cpuOf(cell) >= 0) add(cpus, stacks.cpuOf(cell), "CPU", period);
  });
  threads.forEach((thread, index) => {
    if (!byThread[index] || thread.pid === null || thread.tid === null) return;
    add(pids, thread.pid, thread.process, byThread[index]);
    if ((pid ?? thread.pid) === thread.pid) add(tids, thread.tid, thread.name, byThread[index]);
  });
  const heaviestFirst = (/** @type {Map<number, Option>} */ options) =>
    [...options.values()].sort((a, b) => b.period - a.period || a.value - b.value);
  return {
    whole: byThread.reduce((sum, period) => sum + period, 0),
    pid: heaviestFirst(pids),
    tid: heaviestFirst(tids),
    cpu: [...cpus.values()].sort((a, b) => a.value - b.value),
  };
}

/**
 * @param {Stacks} stacks
 * @param {Choice} choice
 * @param {ReturnType<typeof findOptions>} options
 */
export function showSelectors(stacks, choice, options) {
  const { runs, threads } = stacks.part;
  const recording = selectById("recording");
  recording.hidden = runs.length < 2 || threads.some((thread) => thread.run === null);
  const runOptions = recording.hidden ? [] : runs.map((run, index) => new Option(runName(run), String(index)));
  recording.replaceChildren(new Option("All recordings", ""), ...runOptions);
  recording.value = String(choice.run ?? "");
  recording.onchange = () => go({ ...NO_SELECTION, recording: recording.value });

  for (const [key, all] of /** @type {const} */ ([
    ["pid", "All processes"],
    ["tid", "All threads"],
    ["cpu", "All CPUs"],
  ])) {
    const select = selectById(key);
    const chosen = choice[key];
    const listed = options[key].filter(({ value }, rank) => key === "cpu" || rank < MOST_OPTIONS || value === chosen);
    const entries = listed.map(
      ({ value, label, period }) => new Option(`${label} ${value} · ${formatShare(period, options.whole)}`, `${value}`),
    );
    if (chosen !== undefined && !listed.some(({ value }) => value === chosen)) {
      entries.push(new Option(`${chosen} · no samples`, String(chosen)));
    }
    if (listed.length < options[key].length) {
      const rest = new Option(`${formatCount(options[key].length - listed.length)} lighter ones are not listed`);
      rest.disabled = true;
      entries.push(rest);
    }
    select.replaceChildren(new Option(all, ""), ...entries);
    select.value = String(chosen ?? "");
    select.disabled = !entries.length;
    select.onchange = () => go({ [key]: select.value, ...(key === "pid" ? { tid: "" } : {}) });
  }

  const run = runs[timedRun(stacks, choice)];
  const steps = run?.isSaved ? null : run?.steps;
  byId("range").hidden = !steps;
  if (!steps) return;
  for (const [key, step] of Object.entries({ from: choice.steps?.start ?? 0, to: choice.steps?.end ?? steps.count })) {
    const input = inputById(key);
    input.step = secondsAt(steps, 1);
    input.max = secondsAt(steps, steps.count);
    input.value = secondsAt(steps, step);
    input.onchange = () => go({ ...inTimedRun(stacks, choice), [key]: input.value });
  }
}

/** @param {bigint} time */
const clockTime = (time) => `${time / BigInt(SECOND)}.${String(time % BigInt(SECOND)).padStart(9, "0")}`;
/** @param {string} word */
const shellWord = (word) => (/^[\w./:+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/**
 * Says what is selected, and which flags select the same on the command line.
 * @param {Costs} costs
 * @param {Choice} choice
 */
export function showSelection(costs, choice) {
  const { stacks } = costs;
  byId("selection").hidden = costs.isWhole;
  byId("clear").onclick = () => {
    go(NO_SELECTION);
    byId("flame-section").focus({ preventScroll: true });
  };
  const run = stacks.part.runs[timedRun(stacks, choice)];
  const parts = choice.run === undefined ? [] : [runName(run)];
  const flags = [];
  if (choice.steps && run.steps) {
    const start = choice.steps.start * run.steps.width;
    const end = choice.steps.end * run.steps.width;
    const first = BigInt(run.steps.first);
    parts.push(`${formatTime(start)} to ${formatTime(Math.min(end, run.steps.duration))}`);
    flags.push(`--time ${clockTime(first + BigInt(start))},${clockTime(first + BigInt(end) - 1n)}`);
  }
  for (const { noun, flag, value } of [
    { noun: "command", flag: "--comms", value: choice.command },
    { noun: "process", flag: "--pid", value: choice.pid },
    { noun: "thread", flag: "--tid", value: choice.tid },
    { noun: "CPU", flag: "--cpu", value: choice.cpu },
  ]) {
    if (value === undefined) continue;
    parts.push(`${noun} ${value}`);
    flags.push(`${flag} ${shellWord(String(value))}`);
  }
  const share = formatShare(costs.period, stacks.event.period);
  const estimate = costs.oneIn > 1 ? ` They are estimated from one sample in ${formatCount(costs.oneIn)}.` : "";
  byId("selection-text").replaceChildren(
    element("strong", "", `Selected: ${parts.join(", ")}`),
    ` (${share} of all). The figures are of these samples.${estimate}`,
  );
  const view = VIEW_FLAGS.get(stacks.event.name) ?? [];
  say("selection-flags", flags.length ? [...flags, ...view, "--percentage relative"].join(" ") : "");
}
