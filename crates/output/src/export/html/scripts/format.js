// Figures and names as text.

export const formatCount = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;

/**
 * As in the text report, where a tie goes to the even digit.
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return `${(percent % 0.5 === 0.125 ? percent - 0.005 : percent).toFixed(2)}%`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

const formatFourDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 }).format;
const TIME_UNITS = [
  { size: 1e9, name: "s" },
  { size: 1e6, name: "ms" },
  { size: 1e3, name: "µs" },
];

/** @param {number} nanoseconds */
export function formatTime(nanoseconds) {
  const { size, name } = TIME_UNITS.find((unit) => nanoseconds >= unit.size) ?? { size: 1, name: "ns" };
  return nanoseconds ? `${formatFourDigits(Number((nanoseconds / size).toPrecision(4)))} ${name}` : "0";
}

/**
 * @param {Unit} unit
 * @param {number} period
 */
export const formatPeriod = (unit, period) => (unit === "count" ? formatCount(period) : formatTime(period));

/**
 * Drops a Java method's return type and package, which would fill a narrow frame and tell nothing.
 * @param {string} name
 */
export const shortName = (name) => name.replace(/^[\w.$[\]]+ (?:[a-z]\w*\.)+(?=[A-Z])/, "");

/** @param {Name} name */
export function placeOf({ object, kind }) {
  if (kind === "command") return "(command)";
  return kind === "inlined" ? `${object} (inlined)` : object;
}

/** @param {Run} run */
export const runName = ({ name, host }) => (host ? `${name} on ${host}` : name);

/**
 * Round times to label an axis with.
 * @param {number} start
 * @param {number} end
 * @param {number} most
 */
export function ticks(start, end, most) {
  const rough = Math.max(1, (end - start) / Math.max(1, most));
  const power = 10 ** Math.floor(Math.log10(rough));
  const spacing = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const times = [];
  for (let count = Math.ceil(start / spacing); count * spacing < end; count++) times.push(count * spacing);
  return times;
}
