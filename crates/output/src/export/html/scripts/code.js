// The hot lines and instructions of the chosen function.

import { go } from "./address.js";
import { byId, element, say, selectById, shareCell } from "./dom.js";
import { formatShare, plural, shortName } from "./format.js";

/** @import { Stacks } from "./stacks.js" */

const HOT_SHARE = 0.05;

/**
 * @param {EventData} event
 * @param {number | undefined} key
 */
function codeOf(event, key) {
  const own = event.code.filter((code) => code.key === key);
  const listed = own.filter((code) => code.period);
  return {
    isListed: own.length > 0,
    period: listed.reduce((sum, code) => sum + code.period, 0),
    lines: listed.flatMap((code) => code.lines),
    instructions: listed.flatMap((code) => code.instructions),
    notes: own.flatMap((code) => code.notes),
  };
}

/**
 * @param {Stacks} stacks
 * @param {number | undefined} key the chosen function's
 */
export function showCode({ part, event }, key) {
  const { isListed, period, lines, instructions } = codeOf(event, key);
  const keys = [...new Set(event.code.map((code) => code.key))];
  const choice = selectById("code-function");
  const options = keys.map((one) => new Option(shortName(part.names[one].name), String(one)));
  choice.replaceChildren(...(isListed ? [] : [new Option("Choose a function", "")]), ...options);
  choice.value = isListed ? String(key) : "";
  choice.hidden = !keys.length;
  choice.onchange = () => go({ function: choice.value });
  byId("code").hidden = !period;
  showCodeRows("lines", lines, period);
  showCodeRows("instructions", instructions, period);
}

/**
 * @param {Stacks} stacks
 * @param {number | undefined} key
 * @param {boolean} isWhole whether nothing is selected
 * @param {boolean} hasSource
 */
export function showCodeNotes({ part, event }, key, isWhole, hasSource) {
  const { isListed, period, lines, notes } = codeOf(event, key);
  if (!isListed) notes.push(whyNoCode(part, event));
  if (period && !lines.length && !notes.length) {
    notes.push("It has no source lines. Build it with -g, or install its debug symbols.");
  }
  const [problem, ...others] = new Set(notes);
  say("code-problem", others.length ? `${problem} (and ${plural(others.length, "more note")} on files)` : problem ?? "");
  byId("code-problem").title = others.join("\n");
  const scope = isWhole ? "" : " over the whole report, whatever is selected";
  const source = hasSource || !lines.length ? "" : " --html-source adds the text of the lines.";
  say("code-note", period ? `Shares are of its Self${scope}.${source}` : "");
}

/**
 * @param {Part} part
 * @param {EventData} event
 */
function whyNoCode({ runs }, event) {
  if (event.code.length) return "Only the hottest functions are here. fastreport annotate shows any other.";
  if (runs.length > 1) return "A report of several recordings has no code. Open the report of one.";
  if (runs.some((run) => run.isSaved)) return "A saved profile keeps no addresses. Make the page from the recording.";
  if (event.unit === "time") return "This view has no code. Choose a recorded event.";
  return "No function with a name has samples of its own here. fastreport annotate shows what there is.";
}

/**
 * Fills a pane, and scrolls it to its hottest row.
 * @param {string} id
 * @param {CodeRow[]} rows
 * @param {number} whole
 */
function showCodeRows(id, rows, whole) {
  const made = rows.map(({ period, label, text, source, isFold, isInlined }) => {
    const kinds = [isFold && "fold", isInlined && "inlined", !isFold && period >= HOT_SHARE * whole && "hot"];
    const row = element(
      "tr",
      kinds.filter(Boolean).join(" "),
      period ? shareCell(formatShare(period, whole)) : element("td", ""),
      element("td", "label", label),
      element("td", "text", isFold ? `⋯ ${text}` : text),
      ...(id === "instructions" ? [element("td", "object", source)] : []),
    );
    row.title = [text.trim(), source].filter(Boolean).join("\n");
    return row;
  });
  byId(id).replaceChildren(...made);
  const pane = byId(`${id}-view`);
  pane.hidden = !rows.length;
  const heat = rows.map((row) => (row.isFold ? 0 : row.period));
  const hottest = made[heat.indexOf(Math.max(...heat))];
  // Where the row lies takes a layout to tell, which the next frame needs anyway.
  requestAnimationFrame(() => {
    if (hottest?.isConnected) pane.scrollTop = hottest.offsetTop - pane.clientHeight / 2;
  });
}
