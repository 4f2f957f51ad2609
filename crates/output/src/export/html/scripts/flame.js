// Drawing a flame graph, root on top, and moving about in it. Only frames that are wide enough to see are asked for.

import { go } from "./address.js";
import { attachTip, byId, onRepaint, prepareCanvas, say, themeColor } from "./dom.js";
import { plural } from "./format.js";

/** @import { Tip } from "./dom.js" */

/**
 * @typedef {object} FlameFrame
 * @property {number} key tells it from its siblings
 * @property {number} period
 */

/**
 * @template {FlameFrame} Frame
 * @typedef {object} Graph
 * @property {Frame} root
 * @property {(frame: Frame) => Frame[]} children
 * @property {(frame: Frame) => string} label
 * @property {(frame: Frame) => string} color
 * @property {(frame: Frame) => Tip} describe
 * @property {(frame: Frame) => boolean} isMatch
 * @property {(frame: Frame) => boolean} holdsMatch whether it or a frame under it is one
 * @property {(frame: Frame) => Record<string, string>} choose what else changes when it is zoomed to
 */

/**
 * One frame, or a run of siblings that are each too narrow to draw.
 * @template {FlameFrame} Frame
 * @typedef {object} Box
 * @property {Frame[]} frames
 * @property {boolean} isNarrow
 * @property {Box<Frame> | undefined} parent
 * @property {number} depth
 * @property {number} x
 * @property {number} width
 */

const ROW = 18;
const NARROWEST = 1;
const INK = "#1c2330";
export const MATCH_COLOR = "#df8cf0";
export const NARROW_SWATCH = "repeating-linear-gradient(135deg, var(--muted) 0 1px, var(--line) 1px 3px)";

/** @template {FlameFrame} Frame */
export class Flame {
  /** @type {Graph<Frame> | undefined} */
  graph;
  /** @type {Box<Frame>[][]} */
  rows = [];
  /** @type {Box<Frame> | undefined} */
  cursor;
  zoom = "";
  zoomDepth = 0;

  constructor() {
    const canvas = byId("flame");
    const view = byId("flame-view");
    attachTip(canvas, (x, y) => this.describe(this.boxAt(x, y)));
    canvas.onclick = (mouse) => this.zoomTo(this.boxAt(mouse.offsetX, mouse.offsetY));
    view.onscroll = () => this.draw();
    view.onkeydown = (press) => this.press(press);
    view.onfocus = () => this.draw();
    view.onblur = () => this.draw();
    byId("reset").onclick = () => {
      go({ zoom: "" });
      view.focus({ preventScroll: true });
    };
    onRepaint(() => this.layOut());
  }

  /**
   * @param {Graph<Frame>} graph
   * @param {string} zoom the keys of the frames from the root, joined by dots
   */
  show(graph, zoom) {
    const hasMoved = zoom !== this.zoom;
    this.graph = graph;
    this.zoom = zoom;
    byId("flame-view").hidden = !graph.root.period;
    this.layOut();
    byId("reset").hidden = !zoom;
    const view = byId("flame-view");
    const top = this.zoomDepth * ROW;
    if (hasMoved && (top < view.scrollTop || top > view.scrollTop + view.clientHeight / 2)) {
      view.scrollTop = top - 3 * ROW;
      this.draw();
    }
  }

  layOut() {
    const { graph } = this;
    if (!graph) return;
    const width = byId("flame").clientWidth;
    /** @type {Box<Frame>} */
    let top = { frames: [graph.root], isNarrow: false, parent: undefined, depth: 0, x: 0, width };
    this.rows = [[top]];
    for (const key of this.zoom ? this.zoom.split(".") : []) {
      const frame = graph.children(top.frames[0]).find((child) => String(child.key) === key);
      if (!frame) break;
      top = { ...top, frames: [frame], parent: top, depth: top.depth + 1 };
      this.rows.push([top]);
    }
    this.zoomDepth = top.depth;
    this.cursor = top;
    const scale = width / (top.frames[0].period || 1);
    for (let above = [top]; ; ) {
      const row = above.flatMap((box) => (box.isNarrow ? [] : this.boxesUnder(box, scale)));
      if (!row.length) break;
      this.rows.push(row);
      above = row;
    }
    byId("flame-space").style.height = `${this.rows.length * ROW}px`;
    this.draw();
  }

  /**
   * @param {Box<Frame>} parent
   * @param {number} scale pixels for a unit of period
   */
  boxesUnder(parent, scale) {
    /** @type {Box<Frame>[]} */
    const boxes = [];
    let { x } = parent;
    for (const frame of this.graph?.children(parent.frames[0]) ?? []) {
      const width = frame.period * scale;
      const isNarrow = width < NARROWEST;
      const last = boxes.at(-1);
      if (isNarrow && last?.isNarrow) {
        last.frames.push(frame);
        last.width += width;
      } else {
        boxes.push({ frames: [frame], isNarrow, parent, depth: parent.depth + 1, x, width });
      }
      x += width;
    }
    return boxes;
  }

  draw() {
    const { graph } = this;
    const view = byId("flame-view");
    const { scrollTop, clientHeight, clientWidth } = view;
    // A canvas that is hidden, or in a window too small for it, has no size and refuses patterns.
    if (!graph || !clientHeight || !clientWidth) return;
    const context = prepareCanvas(byId("flame"), clientHeight);
    const hatching = context.createPattern(hatchTile(), "repeat") ?? INK;
    const first = Math.floor(scrollTop / ROW);
    for (const { frames, isNarrow, depth, x, width } of this.rows.slice(first, first + clientHeight / ROW + 2).flat()) {
      const y = depth * ROW - scrollTop;
      if (isNarrow) {
        const holdsMatch = frames.some(graph.holdsMatch);
        context.fillStyle = holdsMatch ? MATCH_COLOR : hatching;
        context.fillRect(x, y, holdsMatch ? Math.max(width, NARROWEST) : width, ROW - 1);
        continue;
      }
      context.globalAlpha = depth < this.zoomDepth ? 0.75 : 1;
      context.fillStyle = graph.isMatch(frames[0]) ? MATCH_COLOR : graph.color(frames[0]);
      context.fillRect(x, y, width > 2 ? width - 0.7 : width, ROW - 1);
      context.globalAlpha = 1;
      if (width < 26) continue;
      context.save();
      context.beginPath();
      context.rect(x, y, width - 4, ROW);
      context.clip();
      context.fillStyle = INK;
      context.fillText(graph.label(frames[0]).slice(0, width / 3), x + 4, y + ROW / 2);
      context.restore();
    }
    const cursor = view.matches(":focus-visible") ? this.cursor : undefined;
    const tip = this.describe(cursor);
    say("flame-cursor", tip ? `${tip.title} · ${tip.note}` : "");
    if (cursor) {
      context.strokeStyle = themeColor("--text");
      context.lineWidth = 2;
      context.strokeRect(cursor.x + 1, cursor.depth * ROW - scrollTop + 1, Math.max(cursor.width - 2, 1), ROW - 3);
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  boxAt(x, y) {
    const row = this.rows[Math.floor((y + byId("flame-view").scrollTop) / ROW)];
    return row?.find((box) => x >= box.x && x < box.x + box.width);
  }

  /**
   * The frame that stands for a box: the heaviest, among those that the search found if there are any.
   * @param {Box<Frame>} box
   */
  chief({ frames }) {
    const found = frames.filter((frame) => this.graph?.holdsMatch(frame));
    return (found.length ? found : frames).reduce((best, frame) => (frame.period > best.period ? frame : best));
  }

  /** @param {Box<Frame> | undefined} box */
  describe(box) {
    const tip = box && this.graph?.describe(this.chief(box));
    if (!tip || !box || box.frames.length === 1) return tip;
    const title = `${plural(box.frames.length, "frame")} too narrow to draw`;
    return { title, note: `Click to zoom to ${tip.title} · ${tip.note}` };
  }

  /** @param {Box<Frame> | undefined} box */
  zoomTo(box) {
    if (!box) return;
    const keys = [];
    for (let at = box; at.parent; at = at.parent) keys.push(this.chief(at).key);
    go({ zoom: keys.reverse().join("."), ...this.graph?.choose(this.chief(box)) });
  }

  /** @param {KeyboardEvent} press */
  press(press) {
    const { cursor, rows } = this;
    if (!cursor || press.altKey || press.ctrlKey || press.metaKey) return;
    if (press.key === "Enter") this.zoomTo(cursor);
    const row = rows[cursor.depth];
    const under = (rows[cursor.depth + 1] ?? []).filter((box) => box.parent === cursor);
    /** @type {Record<string, Box<Frame> | undefined>} */
    const targets = {
      ArrowLeft: row[row.indexOf(cursor) - 1],
      ArrowRight: row[row.indexOf(cursor) + 1],
      ArrowUp: cursor.parent,
      ArrowDown: under.sort((a, b) => Number(a.isNarrow) - Number(b.isNarrow) || b.width - a.width)[0],
    };
    if (!(press.key in targets)) return;
    press.preventDefault();
    this.cursor = targets[press.key] ?? cursor;
    const view = byId("flame-view");
    const top = this.cursor.depth * ROW;
    view.scrollTop = Math.max(Math.min(view.scrollTop, top), top + ROW - view.clientHeight);
    this.draw();
  }
}

function hatchTile() {
  const tile = new OffscreenCanvas(4, 4);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  context.fillStyle = themeColor("--line");
  context.fillRect(0, 0, 4, 4);
  context.fillStyle = themeColor("--muted");
  for (let at = 0; at < 4; at++) context.fillRect(at, 3 - at, 1, 1);
  return tile;
}
