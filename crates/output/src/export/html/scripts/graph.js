// A report's flame graph, from the callers down or inverted. A frame joins the nodes that have the same names on the
// way to them, and its children are worked out when they are first asked for.

import { byId, swatch } from "./dom.js";
import { NARROW_SWATCH } from "./flame.js";
import { formatPeriod, formatShare, placeOf, shortName } from "./format.js";

/** @import { Costs } from "./costs.js" */
/** @import { Graph } from "./flame.js" */

/**
 * @typedef {object} StackFrame
 * @property {number} key its name, or `ROOT_KEY`
 * @property {number} period
 * @property {number[]} nodes
 * @property {number[]} periods what each of the nodes adds
 * @property {StackFrame[] | undefined} children
 */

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
    this.root = { key: ROOT_KEY, period: costs.period, nodes: [0], periods: [costs.period], children: undefined };
  }

  /** @param {StackFrame} frame */
  children(frame) {
    if (frame.children) return frame.children;
    const { costs, shown } = this;
    const { name, end, parent } = costs.stacks;
    /** @type {Map<number, StackFrame>} */
    const byName = new Map();
    const add = (/** @type {number} */ node, /** @type {number} */ period) => {
      const child = byName.get(name[node]);
      if (child) {
        child.period += period;
        child.nodes.push(node);
        child.periods.push(period);
      } else {
        byName.set(name[node], { key: name[node], period, nodes: [node], periods: [period], children: undefined });
      }
    };
    if (!this.isInverted) {
      for (const above of frame.nodes) {
        for (let node = above + 1; node < end[above]; node = shown[node] === node ? end[node] : node + 1) {
          if (shown[node] === node && costs.total[node]) add(node, costs.total[node]);
        }
      }
    } else if (frame === this.root) {
      for (let node = 1; node < name.length; node++) if (costs.own[node]) add(shown[node], costs.own[node]);
    } else {
      frame.nodes.forEach((node, index) => {
        if (parent[node] !== 0) add(shown[parent[node]], frame.periods[index]);
      });
    }
    frame.children = [...byName.values()].sort((a, b) => a.key - b.key);
    return frame.children;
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
      if (matches[name[node]] && this.costs.total[node]) leads[node] = 1;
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
    return {
      root: this.root,
      children: (frame) => this.children(frame),
      label: (frame) => shortName(nameOf(frame).name),
      color: (frame) => frameColor(nameOf(frame)),
      describe(frame) {
        const share = `${formatShare(frame.period, costs.period)} of ${costs.isWhole ? "all" : "the selection"}`;
        const place = frame.key === ROOT_KEY ? "" : placeOf(nameOf(frame));
        const facts = [share, formatPeriod(event.unit, frame.period), place];
        return { title: nameOf(frame).name, note: facts.filter(Boolean).join(" · ") };
      },
      isMatch: (frame) => Boolean(matches?.[frame.key]),
      holdsMatch: (frame) => Boolean(leads && frame.nodes.some((node) => leads[node])),
      /** @returns {Record<string, string>} */
      choose: (frame) => (nameOf(frame).kind === "command" ? {} : { function: String(frame.key) }),
    };
  }
}
