// Activity as a heat map: a row for each CPU, and time from left to right. Dragging over it selects a time range.

import { go } from "./address.js";
import { attachTip, byId, onRepaint, prepareCanvas, say, themeColor } from "./dom.js";
import { formatCount, formatPeriod, formatShare, formatTime, runName, ticks } from "./format.js";
import { inTimedRun, rangeState, timedRun } from "./selection.js";

/** @import { Choice, Stacks } from "./stacks.js" */

/**
 * @typedef {object} Grid
 * @property {Stacks} stacks
 * @property {Choice} choice
 * @property {Run} run
 * @property {Steps} steps
 * @property {{ cpu: number | null, periods: Float64Array }[]} rows
 * @property {boolean} isEstimate
 * @property {number} fullRate the period in a nanosecond that has full colour
 * @property {boolean} showsBusy whether full colour is a busy CPU
 */

const LABEL_WIDTH = 64;
const FIGURE_WIDTH = 76;
const AXIS_HEIGHT = 20;
const LABEL_HEIGHT = 14;
const MAP_HEIGHT = 400;

/**
 * How long a step is. The last may be shorter than the others.
 * @param {Steps} steps
 * @param {number} step
 */
const stepLength = ({ width, duration }, step) => Math.max(1, Math.min(width, duration - step * width));

/**
 * @param {Stacks} stacks
 * @param {Choice} choice
 * @returns {Grid | string} or why there is none
 */
function makeGrid(stacks, choice) {
  const { part, event } = stacks;
  const index = timedRun(stacks, choice);
  const run = part.runs[index];
  const loads = event.loads.filter((load) => load.run === index);
  const followsTasks = [choice.pid, choice.tid, choice.command].some((value) => value !== undefined);
  if (!event.samples) return "There are no samples.";
  if (part.threads.some((thread) => thread.run === null)) {
    return "A merged report keeps no times. Open the report of one input, or run the batch with --keep recording.";
  }
  if (!run.steps) return "The samples have no times. Record with perf record -T.";
  if (run.isSaved && (followsTasks || !loads.length)) {
    return (
      "A saved profile has only the activity of all its samples together, with those of the idle task and those " +
      "that are filtered out here. Make the page from the recording to see these alone."
    );
  }
  const { steps } = run;
  // A wait is on no CPU.
  const hasCpus = event.unit !== "time" && (loads.some((load) => load.cpu !== null) || !loads.length);
  /** @type {Map<number | null, Float64Array>} */
  const byCpu = new Map();
  const rowOf = (/** @type {number | null} */ cpu) => {
    const key = hasCpus ? cpu : null;
    const periods = byCpu.get(key) ?? new Float64Array(steps.count);
    byCpu.set(key, periods);
    return periods;
  };
  for (let cpu = 0; cpu < run.cpus; cpu++) rowOf(cpu);
  for (const load of loads) {
    const row = rowOf(load.cpu);
    if (!followsTasks) for (const [step, period] of load.periods.entries()) row[step] += period;
  }
  if (followsTasks) {
    stacks.eachPlaced({ ...choice, run: index, cpu: undefined, steps: undefined }, (cell, period) => {
      if (stacks.stepOf(cell) < 0 || part.threads[stacks.thread[cell]].isIdle) return;
      rowOf(stacks.cpuOf(cell) < 0 ? null : stacks.cpuOf(cell))[stacks.stepOf(cell)] += period;
    });
  }
  if (!byCpu.size) return "Only the idle task has samples.";
  const rows = [...byCpu].map(([cpu, periods]) => ({ cpu, periods })).sort((a, b) => (a.cpu ?? -1) - (b.cpu ?? -1));
  const showsBusy = event.unit === "cpu" && !byCpu.has(null);
  const busiest = rows.reduce((most, { periods }) => Math.max(most, ...periods), 1);
  const fullRate = showsBusy ? 1 : busiest / steps.width;
  return { stacks, choice, run, steps, rows, isEstimate: followsTasks && run.oneIn > 1, fullRate, showsBusy };
}

/**
 * A sample stands for time before it, which may lie in the step before. So a step can hold more than its length.
 * @param {Grid} grid
 * @param {number} period
 * @param {number} length
 */
function describeLoad({ stacks, showsBusy }, period, length) {
  const { unit } = stacks.event;
  if (showsBusy) return `${formatShare(Math.min(period, length), length)} busy`;
  if (unit === "count") return `${formatPeriod(unit, period)} events`;
  return `${(period / length).toFixed(2)} ${unit === "cpu" ? "CPUs" : "threads"}`;
}

export class Activity {
  /** @type {Grid | undefined} */
  grid;
  /** @type {{ from: number, to: number } | undefined} */
  drag;
  rowHeight = 1;

  constructor() {
    const canvas = byId("activity");
    attachTip(canvas, (x, y) => this.describe(x, y));
    canvas.onpointerdown = (pointer) => this.press(pointer);
    canvas.onpointermove = (pointer) => {
      if (!this.drag) return;
      this.drag.to = this.stepAt(pointer.offsetX);
      this.drawRange();
    };
    canvas.onpointerup = () => {
      const range = this.range();
      const { grid, drag } = this;
      this.drag = undefined;
      if (!grid || !drag || !range) return;
      go({ ...inTimedRun(grid.stacks, grid.choice), ...rangeState(grid.steps, range.start, range.end) });
    };
    canvas.onpointercancel = () => {
      this.drag = undefined;
      this.drawRange();
    };
    onRepaint(() => this.draw());
  }

  /**
   * @param {Stacks} stacks
   * @param {Choice} choice
   */
  show(stacks, choice) {
    const grid = makeGrid(stacks, choice);
    this.grid = typeof grid === "string" ? undefined : grid;
    byId("activity-view").hidden = !this.grid;
    say("activity-empty", typeof grid === "string" ? grid : "");
    say("activity-note", this.grid ? this.note(this.grid) : "");
    this.draw();
  }

  /** @param {Grid} grid */
  note(grid) {
    const { stacks, run, steps, rows } = grid;
    const full = grid.showsBusy ? "a busy CPU" : describeLoad(grid, grid.fullRate * steps.width, steps.width);
    const lacksCpus = rows[0].cpu === null && stacks.event.unit !== "time";
    const sentences = [
      stacks.part.runs.length > 1 && `${runName(run)}.`,
      `Steps of ${formatTime(steps.width)}; full colour is ${full}.`,
      stacks.part.threads.some((thread) => thread.isIdle) && "The idle task is left out.",
      grid.isEstimate && `Estimated from one sample in ${formatCount(run.oneIn)}.`,
      run.isSaved ? "Selecting a time range needs the recording, not a saved profile." : "Drag to select a time range.",
      lacksCpus && "For a row for each CPU, record with --sample-cpu.",
    ];
    return sentences.filter(Boolean).join(" ");
  }

  /** @param {number} time */
  xAt(time) {
    const duration = this.grid?.steps.duration || 1;
    return LABEL_WIDTH + (this.mapWidth * Math.min(time, duration)) / duration;
  }

  mapWidth = 1;

  /** @param {number} x */
  stepAt(x) {
    const { duration = 0, width = 1, count = 1 } = this.grid?.steps ?? {};
    const step = Math.floor(((x - LABEL_WIDTH) / this.mapWidth) * (duration / width));
    return Math.min(Math.max(step, 0), count - 1);
  }

  range() {
    const { drag, grid } = this;
    return drag ? { start: Math.min(drag.from, drag.to), end: Math.max(drag.from, drag.to) + 1 } : grid?.choice.steps;
  }

  /** @param {PointerEvent} pointer */
  press(pointer) {
    const { grid } = this;
    if (!grid || pointer.button !== 0) return;
    if (pointer.offsetX < LABEL_WIDTH) {
      const cpu = grid.rows[Math.floor(pointer.offsetY / this.rowHeight)]?.cpu ?? undefined;
      if (cpu === undefined) return;
      go({ ...inTimedRun(grid.stacks, grid.choice), cpu: cpu === grid.choice.cpu ? "" : String(cpu) });
    } else if (!grid.run.isSaved) {
      byId("activity").setPointerCapture(pointer.pointerId);
      this.drag = { from: this.stepAt(pointer.offsetX), to: this.stepAt(pointer.offsetX) };
      this.drawRange();
    }
  }

  /**
   * What a row holds in the selected range.
   * @param {Grid} grid
   * @param {Float64Array} periods
   */
  describeRow(grid, periods) {
    const { start, end } = grid.choice.steps ?? { start: 0, end: grid.steps.count };
    const length = Math.min(end * grid.steps.width, grid.steps.duration) - start * grid.steps.width;
    const period = periods.subarray(start, end).reduce((sum, one) => sum + one, 0);
    return describeLoad(grid, period, Math.max(1, length));
  }

  draw() {
    const { grid } = this;
    if (!grid) return;
    const { rows, steps, choice } = grid;
    const canvas = byId("activity");
    const rowHeight = Math.max(2, Math.min(rows.length > 1 ? 22 : 36, Math.floor(MAP_HEIGHT / rows.length)));
    const height = rowHeight * rows.length;
    const hasFigures = rowHeight >= LABEL_HEIGHT;
    this.rowHeight = rowHeight;
    this.mapWidth = canvas.clientWidth - LABEL_WIDTH - (hasFigures ? FIGURE_WIDTH + 20 : 0);
    const context = prepareCanvas(canvas, height + AXIS_HEIGHT);
    const accent = themeColor("--accent");
    const muted = themeColor("--muted");
    const edges = Array.from({ length: steps.count + 1 }, (_, step) => Math.round(this.xAt(step * steps.width)));
    edges[steps.count] = LABEL_WIDTH + this.mapWidth;
    const labelEvery = 2 ** Math.ceil(Math.log2(Math.ceil(LABEL_HEIGHT / rowHeight)));
    rows.forEach(({ cpu, periods }, row) => {
      const y = row * rowHeight;
      const isChosen = (choice.cpu ?? cpu) === cpu || cpu === null;
      context.fillStyle = isChosen ? accent : muted;
      periods.forEach((period, step) => {
        const load = Math.min(1, period / (grid.fullRate * stepLength(steps, step)));
        context.globalAlpha = (period ? 0.14 + 0.86 * load : 0.05) * (isChosen ? 1 : 0.45);
        context.fillRect(edges[step], y, edges[step + 1] - edges[step], rowHeight - (rowHeight > 5 ? 2 : 0));
      });
      context.globalAlpha = 1;
      context.fillStyle = muted;
      const middle = y + Math.max(6, rowHeight / 2);
      if (row % labelEvery === 0) context.fillText(cpuName(cpu), 0, middle);
      if (hasFigures) context.fillText(this.describeRow(grid, periods), edges[steps.count] + 8, middle, FIGURE_WIDTH + 12);
    });
    for (const time of ticks(0, steps.duration * 0.97, this.mapWidth / 70)) {
      context.fillRect(Math.round(this.xAt(time)), height, 1, 6);
      context.fillText(formatTime(time), this.xAt(time) + 3, height + 11);
    }
    const summary = rows.map(({ cpu, periods }) => `${cpuName(cpu)}: ${this.describeRow(grid, periods)}`);
    canvas.ariaLabel = `Activity over time. ${summary.join("; ")}`;
    this.drawRange();
  }

  drawRange() {
    const range = this.range();
    const mark = byId("activity-range");
    mark.hidden = !range;
    if (!range || !this.grid) return;
    const { width } = this.grid.steps;
    mark.style.left = `${this.xAt(range.start * width)}px`;
    mark.style.width = `${this.xAt(range.end * width) - this.xAt(range.start * width)}px`;
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  describe(x, y) {
    const { grid } = this;
    const row = grid?.rows[Math.floor(y / this.rowHeight)];
    if (!grid || !row) return undefined;
    if (x < LABEL_WIDTH || x > LABEL_WIDTH + this.mapWidth) {
      return { title: cpuName(row.cpu), note: this.describeRow(grid, row.periods) };
    }
    const step = this.stepAt(x);
    const title = `${cpuName(row.cpu)} at ${formatTime(step * grid.steps.width)}`;
    return { title, note: describeLoad(grid, row.periods[step], stepLength(grid.steps, step)) };
  }
}

/** @param {number | null} cpu */
const cpuName = (cpu) => (cpu === null ? "All CPUs" : `CPU ${cpu}`);
