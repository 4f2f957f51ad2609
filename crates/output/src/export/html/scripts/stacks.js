// One event's samples: a tree of stacks, and for each stack the cells that say who ran it, where and when.

import { NumberReader } from "./blocks.js";

/**
 * Nodes are numbered depth first. Node 0 is the root, its children are commands, and theirs are functions.
 * `stacks.rs` describes the columns.
 */
export class Stacks {
  /**
   * @param {Part} part
   * @param {EventData} event
   * @param {Uint8Array} block
   */
  constructor(part, event, block) {
    this.part = part;
    this.event = event;
    const reader = new NumberReader(block);
    const [nodes, cells, usualPeriod] = reader.fill(new Float64Array(3));
    const climbs = reader.fill(new Int32Array(nodes));
    this.name = reader.fill(new Int32Array(nodes));
    const cellCounts = reader.fill(new Int32Array(nodes));
    this.thread = reader.fill(new Int32Array(cells));
    this.cpuCode = reader.fill(new Int32Array(cells));
    this.stepCode = reader.fill(new Int32Array(cells));
    this.samples = reader.fill(new Float64Array(cells));
    this.period = reader.fill(new Float64Array(cells));
    const { period, samples } = this;
    for (let cell = 0; cell < cells; cell++) {
      period[cell] = period[cell] ? period[cell] - 1 : samples[cell] * usualPeriod;
    }

    this.parent = new Int32Array(nodes);
    /** The node after each one's last descendant. */
    this.end = new Int32Array(nodes).fill(nodes);
    this.firstCell = new Int32Array(nodes + 1);
    const { parent, end, firstCell } = this;
    for (let node = 1; node < nodes; node++) {
      let above = node - 1;
      for (let climb = climbs[node]; climb > 0; climb--) {
        end[above] = node;
        above = parent[above];
      }
      parent[node] = above;
      firstCell[node + 1] = firstCell[node] + cellCounts[node];
    }
    /** @type {number[]} */
    this.commands = [];
    for (let node = 1; node < nodes; node = end[node]) this.commands.push(node);
  }

  /**
   * For each node, the one that it is shown as: itself, or the function that it is inlined into.
   * @param {boolean} splitsInlined
   */
  shownAs(splitsInlined) {
    const { name, parent } = this;
    const isHidden = Uint8Array.from(this.part.names, ({ kind }) => Number(kind === "inlined" && !splitsInlined));
    const shown = new Int32Array(name.length);
    for (let node = 1; node < shown.length; node++) shown[node] = isHidden[name[node]] ? shown[parent[node]] : node;
    return shown;
  }

  /**
   * @param {number} cell
   * @returns {number} -1 if it has none
   */
  stepOf(cell) {
    return (this.stepCode[cell] - 1) >> 1;
  }

  /**
   * @param {number} cell
   * @returns {number} -1 if it has none
   */
  cpuOf(cell) {
    return this.cpuCode[cell] - 1;
  }

  /**
   * Makes a function that says how many times a cell counts under a selection.
   * @param {Choice} choice
   * @param {boolean} needsPlace whether only cells with their thread, CPU and time will do
   * @returns {(cell: number) => number}
   */
  counter({ run, pid, tid, cpu, steps }, needsPlace) {
    const { threads, runs } = this.part;
    const { thread, stepCode } = this;
    const isChosen = Uint8Array.from(threads, (one) =>
      Number((run ?? one.run) === one.run && (pid ?? one.pid) === one.pid && (tid ?? one.tid) === one.tid),
    );
    const oneIn = Float64Array.from(threads, (one) => (needsPlace && one.run !== null ? runs[one.run].oneIn : 1));
    return (cell) => {
      if (!isChosen[thread[cell]] || (cpu !== undefined && this.cpuOf(cell) !== cpu)) return 0;
      if (steps && (this.stepOf(cell) < steps.start || this.stepOf(cell) >= steps.end)) return 0;
      const scale = oneIn[thread[cell]];
      if (stepCode[cell] === 0) return Number(scale === 1);
      return stepCode[cell] & 1 ? 1 : scale;
    };
  }

  /**
   * The nodes of one command, or of all.
   * @param {string | undefined} command
   */
  nodesOf(command) {
    if (command === undefined) return { start: 1, end: this.name.length };
    const start = this.commands.find((node) => this.part.names[this.name[node]].name === command);
    return start ? { start, end: this.end[start] } : { start: 1, end: 1 };
  }

  /**
   * Calls `visit` with each cell that a selection keeps and whose thread, CPU and time can be relied on.
   * @param {Choice} choice
   * @param {(cell: number, period: number) => void} visit
   */
  eachPlaced(choice, visit) {
    const count = this.counter(choice, true);
    const { start, end } = this.nodesOf(choice.command);
    for (let cell = this.firstCell[start]; cell < this.firstCell[end]; cell++) {
      const times = count(cell);
      if (times) visit(cell, times * this.period[cell]);
    }
  }
}

/**
 * The samples that were selected in the page.
 * @typedef {object} Choice
 * @property {number} [run]
 * @property {number} [pid]
 * @property {number} [tid]
 * @property {number} [cpu]
 * @property {string} [command]
 * @property {{ start: number, end: number }} [steps]
 */
