// One event's samples: a tree of stacks, and for each stack the cells that say who ran it, where and when.

/** @import { Column } from "./blocks.js" */

/**
 * @param {Column} climbs
 * @param {Column} cellCounts
 */
function linkNodes(climbs, cellCounts) {
  const nodes = climbs.length;
  const parent = new Int32Array(nodes);
  const end = new Int32Array(nodes).fill(nodes);
  const firstCell = new Int32Array(nodes + 1);
  for (let node = 1; node < nodes; node++) {
    let above = node - 1;
    for (let climb = climbs[node]; climb > 0; climb--) {
      end[above] = node;
      above = parent[above];
    }
    parent[node] = above;
    firstCell[node + 1] = firstCell[node] + cellCounts[node];
  }
  return { parent, end, firstCell };
}

/**
 * Nodes are numbered depth first. Node 0 is the root, its children are commands, and theirs are functions.
 * `stacks.rs` describes the columns.
 */
export class Stacks {
  /**
   * @param {Part} part
   * @param {EventData} event
   * @param {Column[]} columns
   */
  constructor(part, event, columns) {
    this.part = part;
    this.event = event;
    const [[usualPeriod], climbs, name, cellCounts, thread, cpuCode, stepCode, samples, periodCode, ...more] = columns;
    /** @type {Stacks} the same samples in few cells, for the views that show no functions */
    this.byCommand = more.length ? new Stacks(part, event, more) : this;
    this.name = name;
    this.thread = thread;
    this.cpuCode = cpuCode;
    this.stepCode = stepCode;
    this.samples = samples;
    this.periodCode = periodCode;
    this.usualPeriod = usualPeriod;
    /** Scratch space for picking cells. */
    this.room = new Int32Array(thread.length);

    const { parent, end, firstCell } = linkNodes(climbs, cellCounts);
    this.parent = parent;
    /** The node after each one's last descendant. */
    this.end = end;
    this.firstCell = firstCell;
    /** @type {number[]} */
    this.commands = [];
    for (let node = 1; node < name.length; node = end[node]) this.commands.push(node);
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

  /** @param {number} cell */
  periodOf(cell) {
    const code = this.periodCode[cell];
    return code ? code - 1 : this.samples[cell] * this.usualPeriod;
  }

  /**
   * The cells that a selection keeps, in order.
   * @param {Choice} choice
   * @param {boolean} needsPlace whether only cells whose thread, CPU and time can be relied on will do
   * @returns {Picked}
   */
  pick({ run, pid, tid, cpu, steps, command }, needsPlace) {
    const { threads, runs } = this.part;
    const { thread, cpuCode, stepCode, firstCell } = this;
    const scales = Float64Array.from(threads, (one) => {
      if ((run ?? one.run) !== one.run || (pid ?? one.pid) !== one.pid || (tid ?? one.tid) !== one.tid) return 0;
      return needsPlace && one.run !== null ? runs[one.run].oneIn : 1;
    });
    const isAnyCpu = cpu === undefined;
    const wantedCpu = (cpu ?? 0) + 1;
    const lowest = steps ? 2 * steps.start + 1 : 0;
    const highest = steps ? 2 * steps.end : 2 ** 30;
    const { start, end } = this.nodesOf(command);
    const last = firstCell[end];
    const cells = this.room;
    let count = 0;
    for (let cell = firstCell[start]; cell < last; cell++) {
      const code = stepCode[cell];
      if (code < lowest || code > highest || !(isAnyCpu || cpuCode[cell] === wantedCpu)) continue;
      const scale = scales[thread[cell]];
      if (scale === 1 || (scale > 1 && code > 0)) cells[count++] = cell;
    }
    return { cells: cells.slice(0, count), scales };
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
    const picked = this.pick(choice, true);
    const { cells } = picked;
    for (let at = 0; at < cells.length; at++) visit(cells[at], this.timesOf(cells[at], picked) * this.periodOf(cells[at]));
  }

  /**
   * How many times a picked cell counts.
   * @param {number} cell
   * @param {Picked} picked
   */
  timesOf(cell, picked) {
    return this.stepCode[cell] & 1 ? 1 : picked.scales[this.thread[cell]];
  }
}

/**
 * @typedef {object} Picked
 * @property {Int32Array} cells
 * @property {Float64Array} scales by thread, how many samples one that was picked by chance stands for
 */

/** @param {Choice} choice */
export const isEverything = (choice) => Object.values(choice).every((value) => value === undefined);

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
