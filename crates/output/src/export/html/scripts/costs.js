// The cost of each stack and function under a selection. A sample counts once for a function or a call, however often
// recursion repeats that in its stack.

import { isEverything } from "./stacks.js";

/** @import { Choice, Picked, Stacks } from "./stacks.js" */

/**
 * What the picked cells before each hold. The cells under a node lie together, so two such sums give its cost.
 * That is exact while the whole is under 2^53, and beyond that to one part in 2^53 of the whole.
 * @param {Stacks} stacks
 * @param {Picked} picked
 */
function runningSums(stacks, picked) {
  const { cells } = picked;
  const { thread, samples } = stacks;
  const isIdle = Uint8Array.from(stacks.part.threads, (one) => Number(one.isIdle));
  const periodBefore = new Float64Array(cells.length + 1);
  const samplesBefore = new Float64Array(cells.length + 1);
  let idlePeriod = 0;
  for (let at = 0; at < cells.length; at++) {
    const cell = cells[at];
    const times = stacks.timesOf(cell, picked);
    const period = times * stacks.periodOf(cell);
    periodBefore[at + 1] = periodBefore[at] + period;
    samplesBefore[at + 1] = samplesBefore[at] + times * samples[cell];
    if (isIdle[thread[cell]]) idlePeriod += period;
  }
  return { periodBefore, samplesBefore, idlePeriod };
}

/**
 * For each node and one more, how many of the picked cells belong to earlier nodes.
 * @param {Int32Array} firstCell
 * @param {Int32Array} cells
 */
function countBefore(firstCell, cells) {
  if (cells.length === firstCell.at(-1)) return firstCell;
  const counts = new Int32Array(firstCell.length);
  for (let node = 0, at = 0; node < counts.length; node++) {
    while (at < cells.length && cells[at] < firstCell[node]) at++;
    counts[node] = at;
  }
  return counts;
}

export class Costs {
  /**
   * @param {Stacks} stacks
   * @param {Choice} choice
   */
  constructor(stacks, choice) {
    const needsPlace = [choice.pid, choice.tid, choice.cpu, choice.steps].some((value) => value !== undefined);
    const picked = stacks.pick(choice, needsPlace);
    const { periodBefore, samplesBefore, idlePeriod } = runningSums(stacks, picked);
    this.stacks = stacks;
    this.firstPicked = countBefore(stacks.firstCell, picked.cells);
    this.periodBefore = periodBefore;
    this.samplesBefore = samplesBefore;
    this.samples = this.totalSamples(0);
    this.period = this.total(0);
    this.idlePeriod = idlePeriod;
    this.isWhole = isEverything(choice);
    const runs = choice.run === undefined ? stacks.part.runs : [stacks.part.runs[choice.run]];
    /** More than 1 if the figures are estimates. */
    this.oneIn = needsPlace ? runs.reduce((most, run) => Math.max(most, run.oneIn), 1) : 1;
  }

  /**
   * The period of the samples whose stacks end at a node.
   * @param {number} node
   */
  own(node) {
    const { firstPicked } = this;
    return this.periodBefore[firstPicked[node + 1]] - this.periodBefore[firstPicked[node]];
  }

  /**
   * The same with its descendants.
   * @param {number} node
   */
  total(node) {
    const { firstPicked } = this;
    const { end } = this.stacks;
    return this.periodBefore[firstPicked[end[node]]] - this.periodBefore[firstPicked[node]];
  }

  /** @param {number} node */
  totalSamples(node) {
    const { firstPicked } = this;
    const { end } = this.stacks;
    return this.samplesBefore[firstPicked[end[node]]] - this.samplesBefore[firstPicked[node]];
  }

  /** @param {Int32Array} shown */
  byName(shown) {
    const { name, end, parent, part } = this.stacks;
    const { firstPicked, samplesBefore } = this;
    const own = new Float64Array(part.names.length);
    const samples = new Float64Array(part.names.length);
    const total = new Float64Array(part.names.length);
    const countedUntil = new Int32Array(part.names.length);
    for (let node = 1; node < name.length; ) {
      const first = firstPicked[node];
      if (first === firstPicked[end[node]]) {
        node = end[node];
        continue;
      }
      if (first < firstPicked[node + 1]) {
        own[name[shown[node]]] += this.own(node);
        samples[name[shown[node]]] += samplesBefore[firstPicked[node + 1]] - samplesBefore[first];
      }
      if (node >= countedUntil[name[node]] && shown[node] === node && parent[node] !== 0) {
        total[name[node]] += this.total(node);
        countedUntil[name[node]] = end[node];
      }
      node++;
    }
    return { own, samples, total, countedUntil };
  }

  /**
   * The functions that have a cost.
   * @param {Int32Array} shown
   * @returns {FunctionCost[]}
   */
  functions(shown) {
    const { part, event } = this.stacks;
    const { own, samples, total, countedUntil } = this.byName(shown);
    const unpruned = this.isWhole ? event.totals : null;
    const splitsInlined = part.names.some(({ kind }, key) => kind === "inlined" && countedUntil[key] > 0);
    /** @type {FunctionCost[]} */
    const rows = [];
    part.names.forEach(({ name, object, kind }, key) => {
      if (kind === "command" || kind === "pruned" || (kind === "inlined" && !splitsInlined)) return;
      const whole = unpruned?.[key] ?? total[key];
      if (!whole && !samples[key]) return;
      rows.push({ key, name, object, kind, own: own[key], samples: samples[key], total: whole });
    });
    return rows;
  }

  /**
   * The callers and the callees of a function, each the heaviest first.
   * @param {number} key
   * @param {Int32Array} shown
   */
  calls(key, shown) {
    const { name, end, parent } = this.stacks;
    /** @type {number[]} */
    const nodes = [];
    /** @type {number[]} */
    const called = [];
    for (let node = name.indexOf(key, 1); node > 0; node = name.indexOf(key, node + 1)) {
      if (parent[node] === 0 || !this.total(node)) continue;
      nodes.push(node);
      for (let below = node + 1; below < end[node]; below = shown[below] === below ? end[below] : below + 1) {
        if (shown[below] === below) called.push(below);
      }
    }
    return {
      callers: this.tally(nodes, (node) => name[shown[parent[node]]]),
      callees: this.tally(Int32Array.from(called).sort(), (node) => name[node]),
    };
  }

  /**
   * The total of some nodes by a name that each has, the heaviest first.
   * @param {Iterable<number>} nodes in order
   * @param {(node: number) => number} keyOf
   */
  tally(nodes, keyOf) {
    const { end, part } = this.stacks;
    const periods = new Float64Array(part.names.length);
    const countedUntil = new Int32Array(part.names.length);
    /** @type {number[]} */
    const keys = [];
    for (const node of nodes) {
      const key = keyOf(node);
      if (node < countedUntil[key]) continue;
      if (countedUntil[key] === 0) keys.push(key);
      periods[key] += this.total(node);
      countedUntil[key] = end[node];
    }
    const calls = keys.filter((key) => periods[key]).map((key) => ({ key, period: periods[key] }));
    return calls.sort((a, b) => b.period - a.period || a.key - b.key);
  }

  /**
   * The period of the samples that have one of the marked names in their stack.
   * @param {Uint8Array} matches
   */
  matched(matches) {
    const { name, end } = this.stacks;
    let period = 0;
    for (let node = 1; node < name.length; node = matches[name[node]] ? end[node] : node + 1) {
      if (matches[name[node]]) period += this.total(node);
    }
    return period;
  }

  /** The commands that have a cost, the heaviest first. */
  commands() {
    const { commands, name, part } = this.stacks;
    const rows = commands.map((node) => ({
      name: part.names[name[node]].name,
      period: this.total(node),
      samples: this.totalSamples(node),
    }));
    return rows.filter((row) => row.period || row.samples).sort((a, b) => b.period - a.period);
  }
}

/** @typedef {Name & { key: number, own: number, samples: number, total: number }} FunctionCost */
