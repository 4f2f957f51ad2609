// Building the page. Names from a recording reach it only as text nodes and canvas text, never as markup.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @param {string} id */
export const selectById = (id) => /** @type {HTMLSelectElement} */ (byId(id));
/** @param {string} name */
export const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(name);

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Shows some text, or hides the element if there is none.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

/**
 * @param {string} className
 * @param {string} text
 * @param {() => void} action
 */
export function button(className, text, action) {
  const made = element("button", className, text);
  made.onclick = action;
  return made;
}

/**
 * @param {string} color
 * @param {string} label
 */
export function swatch(color, label) {
  const box = element("span", "swatch");
  box.style.background = color;
  return element("span", "", box, label);
}

/** @param {{ name: string, value: string, isWarning?: boolean }[]} facts */
export function showFacts(facts) {
  const entries = facts.map(({ name, value, isWarning }) =>
    element("div", "", element("dt", "", name), element("dd", isWarning ? "warning" : "", value)),
  );
  byId("facts").replaceChildren(...entries);
}

/** @param {string} share such as `12.50%` */
export function shareCell(share) {
  const cell = element("td", "share", share);
  cell.style.setProperty("--share", share);
  return cell;
}

/**
 * A row that acts when it is clicked, or when the button in it is pressed.
 * @param {string} key tells the row from the others of its table
 * @param {boolean} isChosen
 * @param {() => void} action
 * @param {HTMLElement[]} cells
 */
export function actionRow(key, isChosen, action, ...cells) {
  const row = element("tr", isChosen ? "action chosen" : "action", ...cells);
  row.dataset.key = key;
  row.onclick = action;
  row.querySelector("button")?.setAttribute("aria-current", String(isChosen));
  return row;
}

/**
 * Moves the mark of a table's chosen row and, unless the focus is in the table, its tab stop.
 * @param {string} id
 * @param {string} key
 */
export function markChosen(id, key) {
  const body = byId(id);
  const rows = [...body.querySelectorAll("tr")];
  const chosen = rows.find((row) => row.dataset.key === key && row.querySelector(".name"));
  const movesStop = chosen && !body.contains(document.activeElement);
  for (const row of rows) {
    const control = row.querySelector("button");
    if (control && movesStop) control.tabIndex = row === chosen ? 0 : -1;
    if (row.classList.contains("chosen") === (row === chosen)) continue;
    row.classList.toggle("chosen", row === chosen);
    control?.setAttribute("aria-current", String(row === chosen));
  }
}

/** @param {string} text */
export const nameCell = (text) => element("td", "name", element("button", "plain", text));

/**
 * Replaces a table's rows, and keeps the focus in it. The table is one tab stop, in which the arrow keys move.
 * @param {string} id
 * @param {HTMLElement[]} rows
 */
export function fillRows(id, rows) {
  const body = byId(id);
  const hadFocus = body.contains(document.activeElement);
  const focusedKey = hadFocus ? document.activeElement?.closest("tr")?.dataset.key : undefined;
  body.replaceChildren(...rows);
  const buttons = [...body.querySelectorAll("button")];
  /** @param {HTMLButtonElement | undefined} stop */
  const setStop = (stop) => {
    for (const other of buttons) other.tabIndex = other === stop ? 0 : -1;
  };
  const stop =
    buttons.find((one) => hadFocus && one.closest("tr")?.dataset.key === focusedKey) ??
    buttons.find((one) => one.ariaCurrent === "true") ??
    buttons[0];
  setStop(stop);
  for (const one of buttons) one.onfocus = () => setStop(one);
  if (hadFocus) stop?.focus({ preventScroll: true });
  body.onkeydown = (press) => {
    const at = buttons.indexOf(/** @type {HTMLButtonElement} */ (press.target));
    /** @type {Record<string, number>} */
    const targets = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: buttons.length - 1 };
    const next = buttons[targets[press.key]];
    if (!next) return;
    press.preventDefault();
    next.focus();
  };
}

const MORE_ROWS = 500;

/**
 * Fills a table with its first rows, and a last one that shows more.
 * @template Item
 * @param {string} id
 * @param {Item[]} items
 * @param {number} count
 * @param {(item: Item) => HTMLElement} makeRow
 */
export function fillPaged(id, items, count, makeRow) {
  const rows = items.slice(0, count).map(makeRow);
  if (items.length > count) {
    const cell = element("td", "", element("button", "plain link", `Show more (${items.length - count} left)`));
    cell.setAttribute("colspan", String(rows[0].children.length));
    const key = makeRow(items[count]).dataset.key ?? "";
    rows.push(actionRow(key, false, () => fillPaged(id, items, count + MORE_ROWS, makeRow), cell));
  }
  fillRows(id, rows);
}

/** Thousands of small boxes are drawn sooner so than through a graphics card, let alone an emulated one. */
const DRAWN_BY_CPU = { willReadFrequently: true };

/**
 * Sizes a canvas for the screen's density.
 * @param {HTMLElement} target
 * @param {number} height in CSS pixels
 */
export function prepareCanvas(target, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (target);
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", DRAWN_BY_CPU));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  context.font = "12px system-ui, Helvetica, Arial, sans-serif";
  return context;
}

/** @typedef {{ title: string, note: string }} Tip */

/**
 * @param {HTMLElement} canvas
 * @param {(x: number, y: number) => Tip | undefined} describe
 */
export function attachTip(canvas, describe) {
  const box = byId("tip");
  canvas.onmouseleave = () => {
    box.hidden = true;
  };
  canvas.onmousemove = (mouse) => {
    const tip = describe(mouse.offsetX, mouse.offsetY);
    box.hidden = !tip;
    if (!tip) return;
    box.replaceChildren(element("p", "code strong", tip.title), element("p", "muted", tip.note));
    box.style.left = "0";
    const fitsBelow = mouse.clientY + 18 + box.offsetHeight < innerHeight;
    box.style.top = `${fitsBelow ? mouse.clientY + 18 : mouse.clientY - 10 - box.offsetHeight}px`;
    box.style.left = `${Math.max(0, Math.min(mouse.clientX + 12, innerWidth - box.offsetWidth - 24))}px`;
  };
}

/** @param {() => void} draw is called when a canvas needs another size or other colours */
export function onRepaint(draw) {
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
