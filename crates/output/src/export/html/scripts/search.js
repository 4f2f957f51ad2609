// What a search finds.

import { shortName } from "./format.js";

/**
 * Names such as `operator()` or `a[0]` are found as they are typed, whatever they mean as a pattern. Case matters only
 * if there is a capital.
 * @param {string} text
 */
export function parseSearch(text) {
  const ignoresCase = text === text.toLowerCase();
  /** @type {RegExp | undefined} */
  let pattern;
  let problem = "";
  try {
    pattern = new RegExp(text, ignoresCase ? "i" : "");
  } catch (error) {
    const cause = String(error).split(": ").at(-1)?.toLowerCase();
    problem = `Not a valid pattern (${cause}), so it is taken as plain text.`;
  }
  /** @param {string} name */
  const holds = (name) => (ignoresCase ? name.toLowerCase() : name).includes(text) || Boolean(pattern?.test(name));
  /**
   * @param {string} name
   * @param {string} place
   */
  const finds = (name, place) => holds(name) || holds(shortName(name)) || holds(place);
  return { finds, problem };
}
