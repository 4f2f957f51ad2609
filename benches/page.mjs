// The size of a report's page, the time to open it in Chromium, and the time to answer a click.
// Usage: node benches/page.mjs PAGE.html, after `npm install` in crates/fastreport/tests/browser.

import { statSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

/** @type {typeof import("../crates/fastreport/tests/browser/node_modules/puppeteer-core/lib/types.js")} */
const puppeteer = createRequire(new URL("../crates/fastreport/tests/browser/", import.meta.url))("puppeteer-core");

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

try {
  console.log(`${"size".padEnd(22)}${(statSync(file).size / 1e6).toFixed(2).padStart(7)} MB`);
  await time("open", () => page.goto(pathToFileURL(file).href).then(() => page.waitForSelector("#facts dd")));
  await time("zoom", () => page.click("#flame", { offset: { x: 700, y: 45 } }));
  await time("choose a function", () => page.click("#functions tr:nth-child(2)"));
  await time("select a step", () => page.click("#activity", { offset: { x: 700, y: 5 } }));
  await time("clear the selection", () => page.click("#clear"));
  await time("invert", () => page.click("#inverted"));
} finally {
  await browser.close();
}
