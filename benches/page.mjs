// The size of a report's page, the time to open it in Chromium, and the time to answer a click.
// Usage: node benches/page.mjs PAGE.html, after `npm install` in crates/fastreport/tests/browser.

import { statSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

/** @type {typeof import("../crates/fastreport/tests/browser/node_modules/puppeteer-core/lib/types.js")} */
const puppeteer = createRequire(new URL("../crates/fastreport/tests/browser/", import.meta.url))("puppeteer-core");

/** About how long a person holds the button down. */
const PRESS_MILLISECONDS = 150;
const file = process.argv[2];
const offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"];
const browser = await puppeteer.launch({
  executablePath: "/usr/bin/chromium",
  args: [...offline, ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])],
  defaultViewport: { width: 1400, height: 1400 },
});
const page = await browser.newPage();
const painted = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

/**
 * @param {string} name
 * @param {() => Promise<unknown>} act
 */
async function time(name, act) {
  const start = performance.now();
  await act();
  await painted();
  console.log(`${name.padEnd(22)}${(performance.now() - start).toFixed(0).padStart(7)} ms`);
}

/**
 * Times a click from the button's release to the next frame. Scrolling and moving the mouse there come before that.
 * @param {string} name
 * @param {string} selector
 * @param {{ x: number, y: number }} [offset]
 */
async function click(name, selector, offset = { x: 5, y: 5 }) {
  const target = await page.waitForSelector(selector);
  await target?.hover();
  const box = await target?.boundingBox();
  if (!box) throw new Error(`${selector} is not shown`);
  await page.mouse.move(box.x + offset.x, box.y + offset.y);
  await page.mouse.down();
  await sleep(PRESS_MILLISECONDS);
  await time(name, () => page.mouse.up());
}

try {
  console.log(`${"size".padEnd(22)}${(statSync(file).size / 1e6).toFixed(2).padStart(7)} MB`);
  await time("open", () => page.goto(pathToFileURL(file).href).then(() => page.waitForSelector("#facts dd")));
  await click("zoom", "#flame", { x: 700, y: 45 });
  await click("choose a function", "#functions tr:nth-child(2)");
  await click("select a step", "#activity", { x: 700, y: 5 });
  await click("clear the selection", "#clear");
  await click("invert", "#inverted");
} finally {
  await browser.close();
}
