// A report's flame graph, from the callers down or inverted. A frame joins the nodes that have the same names on the
// way to them, and its children are worked out when they are first asked for.

import { rememberingEach } from "./address.js";
import { byId, swatch } from "./dom.js";
import { NARROW_SWATCH } from "./flame.js";
import { formatPeriod, formatShare, placeOf, shortName } from "./format.js";

/** @import { Costs } from "./costs.js" */
/** @import { Graph } from "./flame.js" */

/**
 * @typedef {object} StackFrame
 * @property {number} key its name, or `ROOT_KEY`
 * @property {number} period
 * @property {Members} members its own are those from `start` to `end`, until it has children
 * @property {number} start
 * @property {number} end
 * @property {StackFrame[] | undefined} children
 */

/**
 * Nodes of the tree of stacks, and what each adds to its frame.
 * @typedef {{ nodes: Int32Array, periods: Float64Array }} Members
 */

/**
 * @param {number} count
 * @returns {Members}
 */
const roomForMembers = (count) => ({ nodes: new Int32Array(count), periods: new Float64Array(count) });

const ROOT_KEY = -1;
/** @type {Name} */
const ROOT_NAME = { name: "all", object: "", kind: "command" };
/** @type {Record<Kind, { label: string, hue: number, saturation: number, lightness: number }>} */
const KINDS = {
  command: { label: "command", hue: 222, saturation: 16, lightness: 84 },
  user: { label: "user", hue: 24, saturation: 88, lightness: 70 },
  inlined: { label: "inlined", hue: 48, saturation: 80, lightness: 70 },
  kernel: { label: "kernel", hue: 205, saturation: 62, lightness: 72 },
  stripped: { label: "stripped", hue: 25, saturation: 30, lightness: 76 },
  unnamed: { label: "no name", hue: 25, saturation: 4, lightness: 70 },
  pruned: { label: "pruned", hue: 140, saturation: 18, lightness: 74 },
};

/** @param {{ name: string, kind: Kind }} name */
function frameColor({ name, kind }) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (hash * 31 + name.charCodeAt(at)) >>> 0;
  const { hue, saturation, lightness } = KINDS[kind];
  return `hsl(${hue + (hash % 21) - 10} ${saturation}% ${lightness + ((hash >>> 8) % 9) - 2}%)`;
}

const colorOf = rememberingEach(frameColor);

/**
 * @param {import("./stacks.js").Stacks} stacks
 * @param {boolean} splitsInlined
 */
export function showLegend({ part: { names }, event }, splitsInlined) {
  const used = new Set(names.map(({ kind }) => kind));
  if (!event.totals) used.delete("pruned");
  byId("inlined-switch").hidden = !used.has("inlined");
  if (!splitsInlined) used.delete("inlined");
  const kinds = /** @type {Kind[]} */ (Object.keys(KINDS)).filter((kind) => used.has(kind));
  const swatches = kinds.map((kind) => swatch(frameColor({ name: "\n", kind }), KINDS[kind].label));
  byId("legend").replaceChildren(...swatches, swatch(NARROW_SWATCH, "too narrow"));
}

export class FrameTree {
  /**
   * @param {Costs} costs
   * @param {Int32Array} shown
   * @param {boolean} isInverted
   */
  constructor(costs, shown, isInverted) {
    this.costs = costs;
    this.shown = shown;
    this.isInverted = isInverted;
    /** @type {StackFrame} */
    this.root = { key: ROOT_KEY, period: costs.period, members: roomForMembers(1), start: 0, end: 1, children: undefined };
    /** Room for the members of one frame's children, and for a count and a period for each name. All are scratch space. */
    this.next = { ...roomForMembers(shown.length), keys: new Int32Array(shown.length) };
    this.counts = new Int32Array(costs.stacks.part.names.length);
    this.sums = new Float64Array(this.counts.length);
  }

  /** @param {StackFrame} frame */
  children(frame) {
    if (!frame.children) {
      const isLeaves = this.isInverted && frame === this.root;
      const count = isLeaves ? this.findLeaves() : this.isInverted ? this.findCallers(frame) : this.findCallees(frame);
      // A frame has no more callers than members, so those of an inverted graph take their place.
      const isInPlace = this.isInverted && !isLeaves;
      frame.children = this.groupByName(count, isInPlace ? frame : { members: roomForMembers(count), start: 0 });
    }
    return frame.children;
  }

  /**
   * This and the next two fill `next`, and return how far.
   * @param {StackFrame} frame
   */
  findCallees(frame) {
    const { costs, shown, next } = this;
    const { end, name } = costs.stacks;
    let count = 0;
    for (let at = frame.start; at < frame.end; at++) {
      const above = frame.members.nodes[at];
      for (let node = above + 1; node < end[above]; node = shown[node] === node ? end[node] : node + 1) {
        const period = shown[node] === node ? costs.total(node) : 0;
        if (period === 0) continue;
        next.nodes[count] = node;
        next.keys[count] = name[node];
        next.periods[count++] = period;
      }
    }
    return count;
  }

  findLeaves() {
    const { costs, shown } = this;
    const { name } = costs.stacks;
    const { nodes, keys, periods } = this.next;
    let count = 0;
    for (let node = 1; node < shown.length; node++) {
      const period = costs.own(node);
      nodes[count] = shown[node];
      keys[count] = name[shown[node]];
      periods[count] = period;
      count += Number(period > 0);
    }
    return count;
  }

  /** @param {StackFrame} frame */
  findCallers({ members, start, end }) {
    const { shown } = this;
    const { parent, name } = this.costs.stacks;
    const { nodes, keys, periods } = this.next;
    let count = 0;
    for (let at = start; at < end; at++) {
      const caller = parent[members.nodes[at]];
      if (caller === 0) continue;
      nodes[count] = shown[caller];
      keys[count] = name[shown[caller]];
      periods[count++] = members.periods[at];
    }
    return count;
  }

  /**
   * Makes a frame for each name among the first of `next`.
   * @param {number} count
   * @param {{ members: Members, start: number }} room where their members go
   * @returns {StackFrame[]}
   */
  groupByName(count, { members, start: first }) {
    const { counts, sums } = this;
    const { nodes, keys: keyOf, periods } = this.next;
    /** @type {number[]} */
    const keys = [];
    for (let at = 0; at < count; at++) {
      const key = keyOf[at];
      if (counts[key]++ === 0) keys.push(key);
      sums[key] += periods[at];
    }
    keys.sort((a, b) => a - b);
    let end = first;
    const frames = keys.map((key) => {
      const start = end;
      end += counts[key];
      // From here on it is where the name's next member goes.
      counts[key] = start;
      return { key, period: sums[key], members, start, end, children: undefined };
    });
    for (let at = 0; at < count; at++) {
      const place = counts[keyOf[at]]++;
      members.nodes[place] = nodes[at];
      members.periods[place] = periods[at];
    }
    for (const key of keys) {
      counts[key] = 0;
      sums[key] = 0;
    }
    return frames;
  }

  /**
   * Marks the nodes that are matches, or have one further from the graph's root.
   * @param {Uint8Array} matches
   */
  leadingTo(matches) {
    const { name, parent } = this.costs.stacks;
    const leads = new Uint8Array(name.length);
    if (this.isInverted) {
      for (let node = 1; node < name.length; node++) leads[node] = matches[name[node]] | leads[parent[node]];
      return leads;
    }
    for (let node = name.length - 1; node > 0; node--) {
      if (matches[name[node]] && this.costs.total(node)) leads[node] = 1;
      leads[parent[node]] |= leads[node];
    }
    return leads;
  }

  /**
   * @param {Uint8Array | undefined} matches
   * @returns {Graph<StackFrame>}
   */
  graph(matches) {
    const { costs } = this;
    const { part, event } = costs.stacks;
    const leads = matches && this.leadingTo(matches);
    const nameOf = (/** @type {StackFrame} */ frame) => part.names[frame.key] ?? ROOT_NAME;
    /** @type {(frame: StackFrame) => boolean} */
    const holdsMatch = ({ key, children, members, start, end }) => {
      if (!leads) return false;
      if (children) return Boolean(matches[key]) || children.some(holdsMatch);
      return members.nodes.subarray(start, end).some((node) => leads[node]);
    };
    return {
      root: this.root,
      children: (frame) => this.children(frame),
      label: (frame) => shortName(nameOf(frame).name),
      color: (frame) => colorOf(nameOf(frame)),
      describe(frame) {
        const share = `${formatShare(frame.period, costs.period)} of ${costs.isWhole ? "all" : "the selection"}`;
        const place = frame.key === ROOT_KEY ? "" : placeOf(nameOf(frame));
        const facts = [share, formatPeriod(event.unit, frame.period), place];
        return { title: nameOf(frame).name, note: facts.filter(Boolean).join(" · ") };
      },
      isMatch: (frame) => Boolean(matches?.[frame.key]),
      holdsMatch,
      /** @returns {Record<string, string>} */
      choose: (frame) => (nameOf(frame).kind === "command" ? {} : { function: String(frame.key) }),
    };
  }
}
