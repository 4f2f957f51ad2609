// The address holds the whole state of the view. Controls change only the address, and the page is drawn from it, so
// Back, Forward, reload and links need nothing of their own.

import { byId, inputById } from "./dom.js";

/** @typedef {Record<string, string | undefined>} State */

/** @returns {State} */
export const currentState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/**
 * @param {State} changes an empty value removes its key
 * @param {{ replace?: boolean }} [options] whether Back is to skip the state that is left
 */
export function go(changes, { replace = false } = {}) {
  const before = new URLSearchParams(location.hash.slice(1));
  const after = new URLSearchParams(before);
  for (const [key, value] of Object.entries(changes)) {
    if (value) after.set(key, value);
    else after.delete(key);
  }
  if (String(after) !== String(before)) history[replace ? "replaceState" : "pushState"](null, "", `#${after}`);
  dispatchEvent(new Event("statechange"));
}

/**
 * Calls `draw` now and whenever the state changes, and wires the controls that every page has.
 * @param {(state: State) => void} draw
 */
export function followAddress(draw) {
  const search = inputById("search");
  const update = () => {
    const state = currentState();
    if (search.value !== (state.search ?? "")) search.value = state.search ?? "";
    byId("tip").hidden = true;
    draw(state);
  };
  for (const type of ["statechange", "popstate", "pageshow"]) addEventListener(type, update);

  // What is typed in one go is one step for Back.
  let typedAddress = "";
  search.oninput = () => {
    go({ search: search.value }, { replace: typedAddress === location.href });
    typedAddress = location.href;
  };
  search.onblur = () => {
    typedAddress = "";
  };
  addEventListener("keydown", (press) => {
    if (press.target === search) return;
    if (press.key === "Escape") go({ zoom: "" });
    if (press.key === "/") {
      press.preventDefault();
      search.focus();
    }
  });
  for (const link of document.querySelectorAll("button[data-section]")) {
    link.addEventListener("click", () => {
      const section = byId(link.getAttribute("data-section") ?? "");
      section.scrollIntoView();
      section.focus({ preventScroll: true });
    });
  }
  byId("loading").hidden = true;
  byId("page").hidden = false;
  update();
}

/**
 * Ties a checkbox to the key that is its id. Frames are others afterwards, so the zoom goes.
 * @param {string} id
 * @param {State} state
 */
export function showSwitch(id, state) {
  const box = inputById(id);
  box.checked = Boolean(state[id]);
  box.onchange = () => go({ [id]: box.checked ? "1" : "", zoom: "" });
}

/**
 * Like `remembering`, but it keeps a result for each first input that is still in use.
 * @template {object} Owner
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(owner: Owner, ...inputs: Inputs) => Result} make
 */
export function rememberingEach(make) {
  /** @type {WeakMap<Owner, (owner: Owner, ...inputs: Inputs) => Result>} */
  const byOwner = new WeakMap();
  return (/** @type {Owner} */ owner, /** @type {Inputs} */ ...inputs) => {
    const remembered = byOwner.get(owner) ?? remembering(make);
    byOwner.set(owner, remembered);
    return remembered(owner, ...inputs);
  };
}

/**
 * Makes a function that calls `make` only when its inputs are not those of the call before.
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(...inputs: Inputs) => Result} make
 */
export function remembering(make) {
  /** @type {{ inputs: Inputs, result: Result } | undefined} */
  let last;
  return (/** @type {Inputs} */ ...inputs) => {
    if (!last || last.inputs.some((input, index) => input !== inputs[index])) {
      last = { inputs, result: make(...inputs) };
    }
    return last.result;
  };
}
