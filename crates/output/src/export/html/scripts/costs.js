// The cost of each stack and function under a selection. A sample counts once for a function or a call, however often
// recursion repeats that in its stack.

/** @import { Choice, Stacks } from "./stacks.js" */

export class Costs {
  /**
   * @param {Stacks} stacks
   * @param {Choice} choice
   */
  constructor(stacks, choice) {
    const { firstCell, parent, part } = stacks;
    const needsPlace = [choice.pid, choice.tid, choice.cpu, choice.steps].some((value) => value !== undefined);
    const count = stacks.counter(choice, needsPlace);
    const isIdle = Uint8Array.from(part.threads, (thread) => Number(thread.isIdle));
    const own = new Float64Array(parent.length);
    const ownSamples = new Float64Array(parent.length);
    const { start, end } = stacks.nodesOf(choice.command);
    let samples = 0;
    let idlePeriod = 0;
    for (let node = start; node < end; node++) {
      for (let cell = firstCell[node]; cell < firstCell[node + 1]; cell++) {
        const times = count(cell);
        if (!times) continue;
        own[node] += times * stacks.period[cell];
        ownSamples[node] += times * stacks.samples[cell];
        samples += times * stacks.samples[cell];
        if (isIdle[stacks.thread[cell]]) idlePeriod += times * stacks.period[cell];
      }
    }
    const total = own.slice();
    for (let node = end - 1; node >= start; node--) total[parent[node]] += total[node];

    this.stacks = stacks;
    this.own = own;
    this.ownSamples = ownSamples;
    this.total = total;
    this.samples = samples;
    this.period = total[0];
    this.idlePeriod = idlePeriod;
    this.isWhole = Object.values(choice).every((value) => value === undefined);
    const runs = choice.run === undefined ? part.runs : [part.runs[choice.run]];
    /** More than 1 if the figures are estimates. */
    this.oneIn = needsPlace ? runs.reduce((most, run) => Math.max(most, run.oneIn), 1) : 1;
  }

  /**
   * The functions that have a cost.
   * @param {Int32Array} shown
   * @returns {FunctionCost[]}
   */
  functions(shown) {
    const { name, end, parent, part, event } = this.stacks;
    const own = new Float64Array(part.names.length);
    const samples = new Float64Array(part.names.length);
    const total = new Float64Array(part.names.length);
    const countedUntil = new Int32Array(part.names.length);
    for (let node = 1; node < name.length; node++) {
      if (this.own[node] || this.ownSamples[node]) {
        own[name[shown[node]]] += this.own[node];
        samples[name[shown[node]]] += this.ownSamples[node];
      }
      if (node >= countedUntil[name[node]] && shown[node] === node && parent[node] !== 0) {
        total[name[node]] += this.total[node];
        countedUntil[name[node]] = end[node];
      }
    }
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
    const { name, end, parent, part } = this.stacks;
    const { total } = this;
    const tally = () => {
      const periods = new Float64Array(part.names.length);
      const countedUntil = new Int32Array(part.names.length);
      return {
        add(/** @type {number} */ other, /** @type {number} */ node) {
          if (node < countedUntil[other]) return;
          periods[other] += total[node];
          countedUntil[other] = end[node];
        },
        list() {
          const keys = [...periods.keys()].filter((other) => periods[other]);
          return keys.map((other) => ({ key: other, period: periods[other] })).sort((a, b) => b.period - a.period);
        },
      };
    };
    const callers = tally();
    const callees = tally();
    for (let node = 1; node < name.length; node++) {
      if (name[node] === key && parent[node] !== 0) callers.add(name[shown[parent[node]]], node);
      if (name[shown[parent[node]]] === key && parent[node] !== 0 && shown[node] === node) callees.add(name[node], node);
    }
    return { callers: callers.list(), callees: callees.list() };
  }

  /**
   * The period of the samples that have one of the marked names in their stack.
   * @param {Uint8Array} matches
   */
  matched(matches) {
    const { name, end } = this.stacks;
    let period = 0;
    for (let node = 1; node < name.length; node = matches[name[node]] ? end[node] : node + 1) {
      if (matches[name[node]]) period += this.total[node];
    }
    return period;
  }

  /** The commands that have a cost, the heaviest first. */
  commands() {
    const { commands, name, end, part } = this.stacks;
    const rows = commands.map((node) => {
      let samples = 0;
      for (let below = node; below < end[node]; below++) samples += this.ownSamples[below];
      return { name: part.names[name[node]].name, period: this.total[node], samples };
    });
    return rows.filter((row) => row.period || row.samples).sort((a, b) => b.period - a.period);
  }
}

/** @typedef {Name & { key: number, own: number, samples: number, total: number }} FunctionCost */
