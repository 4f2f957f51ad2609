// Helpers. Names from a recording reach the page only as text nodes and canvas text, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const names = data.names.map(([name, object, kind]) => ({ name, object, kind }));

const byId = (id) => document.getElementById(id);
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(name);
const formatCount = new Intl.NumberFormat("en-US").format;
const formatShare = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(2)}%`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function swatch(color, label) {
  const box = element("span", "swatch");
  box.style.background = color;
  return element("span", "", box, label);
}

function formatTime(nanoseconds) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => nanoseconds >= size) ?? [1, "ns"];
  return `${formatCount(Number((nanoseconds / size).toPrecision(4)))} ${unit}`;
}

function formatPeriod(event, period) {
  return event.is_time ? formatTime(period) : `${formatCount(period)} events`;
}

/** Sizes a canvas for the screen's density, and returns its context and its width in CSS pixels. */
function prepareCanvas(canvas, height) {
  const width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return [context, width];
}

/** Shows a tip over `canvas`, with the title and the note that `describe` gives for a point, if any. */
function attachTip(canvas, describe) {
  const tip = byId("tip");
  canvas.onmouseleave = () => (tip.hidden = true);
  canvas.onmousemove = (mouse) => {
    const lines = describe(mouse.offsetX, mouse.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(element("h3", "", lines[0]), element("p", "muted", lines[1]));
    tip.style.left = "0";
    const below = mouse.clientY + 18 + tip.offsetHeight < innerHeight;
    tip.style.top = `${below ? mouse.clientY + 18 : mouse.clientY - 10 - tip.offsetHeight}px`;
    tip.style.left = `${Math.max(0, Math.min(mouse.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
  };
}
