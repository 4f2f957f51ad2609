// The flame graph, root on top. Only frames that are in view and wide enough to see are visited.

const ROW = 18;
const KINDS = { user: [24, 88, 70], inlined: [48, 80, 70], kernel: [205, 62, 72], unnamed: [25, 16, 76], command: [222, 16, 84] };
const MATCH_COLOR = "#df8cf0";

function frameColor({ name, kind }) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (hash * 31 + name.charCodeAt(at)) >>> 0;
  const [hue, saturation, lightness] = KINDS[kind];
  return `hsl(${hue + (hash % 21) - 10} ${saturation}% ${lightness + ((hash >>> 8) % 9) - 2}%)`;
}

/** Drops a Java method's return type and package, which would fill a narrow frame and tell nothing. */
const shortName = (name) => name.replace(/^[\w.$[\]]+ (?:[a-z]\w*\.)+(?=[A-Z])/, "");

class Flame {
  constructor(event, onSelect) {
    this.event = event;
    this.matches = null;
    // Nodes are depth first; `end` is the index after a node's last descendant, and `start` its left edge.
    this.nodes = [{ key: -1, depth: 0, period: event.period, start: 0, used: 0, parent: null, index: 0 }];
    const path = [this.nodes[0]];
    for (const [key, depth, period] of event.flame) {
      while (path.length > depth) path.pop().end = this.nodes.length;
      const parent = path[depth - 1];
      const node = { key, depth, period, start: parent.start + parent.used, used: 0, parent, index: this.nodes.length };
      parent.used += period;
      path.push(node);
      this.nodes.push(node);
    }
    for (const node of path) node.end = this.nodes.length;

    const canvas = byId("flame");
    attachTip(canvas, (x, y) => this.describe(this.nodeAt(x, y)));
    canvas.onclick = (mouse) => {
      const node = this.nodeAt(mouse.offsetX, mouse.offsetY);
      if (!node) return;
      this.zoom(node);
      onSelect(node.key);
    };
    byId("flame-view").onscroll = () => this.draw();
    byId("reset").onclick = () => this.zoom(this.nodes[0]);
    const legend = Object.keys(KINDS).filter((kind) => names.some((name) => name.kind === kind));
    byId("legend").replaceChildren(...legend.map((kind) => swatch(frameColor({ name: "\n", kind }), kind)));
    this.zoom(this.nodes[0]);
  }

  zoom(node) {
    this.focus = node;
    byId("reset").hidden = node.depth === 0;
    this.layOut();
    const view = byId("flame-view");
    const top = node.depth * ROW;
    if (top < view.scrollTop || top > view.scrollTop + view.clientHeight / 2) view.scrollTop = top - 3 * ROW;
    this.draw();
  }

  /** Finds the box of each frame that is wide enough to see, by row. */
  layOut() {
    const { focus, nodes } = this;
    const width = byId("flame").clientWidth;
    const scale = width / (focus.period || 1);
    this.rows = [];
    for (let node = focus.parent; node; node = node.parent) this.rows[node.depth] = [{ node, x: 0, width }];
    for (let at = focus.index; at < focus.end; ) {
      const node = nodes[at];
      const visible = node === focus || node.period * scale >= 0.4;
      if (visible) (this.rows[node.depth] ??= []).push({ node, x: (node.start - focus.start) * scale, width: node.period * scale });
      at = visible ? at + 1 : node.end;
    }
    byId("flame-space").style.height = `${this.rows.length * ROW}px`;
  }

  draw() {
    const view = byId("flame-view");
    const [context] = prepareCanvas(byId("flame"), view.clientHeight);
    context.font = "12px system-ui, Helvetica, Arial, sans-serif";
    const first = Math.floor(view.scrollTop / ROW);
    for (const { node, x, width } of this.rows.slice(first, first + view.clientHeight / ROW + 2).flat()) {
      const name = names[node.key] ?? { name: "all", kind: "command" };
      const y = node.depth * ROW - view.scrollTop;
      context.globalAlpha = node.depth < this.focus.depth ? 0.7 : 1;
      context.fillStyle = this.matches?.[node.key] ? MATCH_COLOR : (name.color ??= frameColor(name));
      context.fillRect(x, y, width > 2 ? width - 0.7 : width, ROW - 1);
      if (width < 26) continue;
      context.save();
      context.beginPath();
      context.rect(x, y, width - 4, ROW);
      context.clip();
      context.globalAlpha = 1;
      context.fillStyle = "#1c2330";
      context.fillText(shortName(name.name).slice(0, width / 3), x + 4, y + ROW / 2);
      context.restore();
    }
  }

  nodeAt(x, y) {
    const row = this.rows[Math.floor((y + byId("flame-view").scrollTop) / ROW)];
    return row?.find((box) => x >= box.x && x < box.x + box.width)?.node;
  }

  describe(node) {
    if (!node) return null;
    const { name, object } = names[node.key] ?? { name: "all" };
    const facts = [`${formatShare(node.period, this.event.period)} of all`, formatPeriod(this.event, node.period), object];
    return [name, facts.filter(Boolean).join(" · ")];
  }

  /** Highlights the names that `matches` marks, and returns the period under them. */
  search(matches) {
    this.matches = matches;
    this.draw();
    let period = 0;
    for (let at = 1; matches && at < this.nodes.length; ) {
      const node = this.nodes[at];
      if (matches[node.key]) period += node.period;
      at = matches[node.key] ? node.end : at + 1;
    }
    return period;
  }
}
