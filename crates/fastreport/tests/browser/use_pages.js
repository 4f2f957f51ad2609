// Uses pages as a person would, and holds their figures to the command line's.
// It runs in the folder that `awkward` in ../cli/export.rs makes. Arguments: fastreport, and the browser.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

const [program, executablePath] = process.argv.slice(2);
const isFirefox = executablePath.includes("firefox");
/** @param {string} words */
const fastreport = (words) => execFileSync(program, [...words.split(" "), "--symfs", "."], { encoding: "utf8" });

const offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"];
/** In milliseconds. Puppeteer's own half minute is too short for a cold start on a busy machine. */
const patience = 180_000;
const browser = await puppeteer.launch({
  browser: isFirefox ? "firefox" : "chrome",
  executablePath,
  timeout: patience,
  // Chromium's sandbox does not start for root.
  args: isFirefox ? [] : [...offline, ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])],
  defaultViewport: { width: 1400, height: 1400 },
});
const page = await browser.newPage();
page.setDefaultTimeout(patience);
page.on("pageerror", (error) => {
  console.error(error);
  process.exitCode = 1;
});

/** @param {string} words the command that makes the page */
async function open(words) {
  const file = `${words.replace(/\W/g, "_")}.html`;
  fastreport(`${words} -o ${file}`);
  await page.goto(pathToFileURL(file).href);
  await page.waitForSelector("#facts dd");
}

/** @param {string} selector */
const texts = (selector) => page.$$eval(selector, (all) => all.map((one) => one.textContent ?? ""));
/** @param {string} selector */
const text = async (selector) => (await texts(selector)).join("|");

/** @param {string} flags */
async function agreesWith(flags) {
  /** @type {{ symbol: string, percent: number, children_percent: number }[]} */
  const rows = JSON.parse(fastreport(`--format json --sort sym ${flags}`)).tables[0].rows;
  const expected = rows.map((row) => `${row.percent.toFixed(2)}% ${row.children_percent.toFixed(2)}% ${row.symbol}`);
  const shown = await page.$$eval("#functions tr", (all) =>
    all.map(({ cells }) => [0, 1, 3].map((index) => cells[index].textContent).join(" ")),
  );
  assert.ok(shown.length > 0);
  assert.deepEqual(shown.sort(), expected.sort(), flags);
}

/** @param {number} steps */
const travel = (steps) =>
  page.evaluate(
    (by) =>
      new Promise((resolve) => {
        addEventListener("popstate", () => resolve(null), { once: true });
        history.go(by);
      }),
    steps,
  );
const chosenEvent = () => page.$eval("select#event", (select) => select.value);

async function backForwardAndReload() {
  await open("perf.data");
  await agreesWith("--event cpu-clock");
  await page.select("#event", "page-faults");
  await agreesWith("--event page-faults");
  await travel(-1);
  assert.equal(await chosenEvent(), "cpu-clock");
  await agreesWith("--event cpu-clock");
  await travel(1);
  await page.reload();
  await page.waitForSelector("#facts dd");
  assert.equal(await chosenEvent(), "page-faults");
  await agreesWith("--event page-faults");
  await page.select("#event", "cpu-clock");
}

async function searchAndZoom() {
  assert.equal(await page.title(), "perf.data on testkit – fastreport");
  await page.keyboard.type("/onerror");
  assert.equal(await text("#matched"), "6.94% matched");
  await page.keyboard.type("(");
  assert.match(await text("#search-problem"), /Not a valid pattern/);
  await travel(-1);
  assert.equal(await text("#matched"), "");
  await page.focus("#flame-view");
  for (const key of /** @type {const} */ (["ArrowDown", "ArrowDown", "Enter"])) await page.keyboard.press(key);
  assert.equal(await text("#selected"), "main");
  assert.match(page.url(), /zoom=/);
  await travel(-1);
  assert.ok(await page.$("#reset[hidden]"));
}

async function select() {
  for (const [id, value] of Object.entries({ tid: "101", cpu: "1" })) {
    await page.select(`#${id}`, value);
    await agreesWith(`--event cpu-clock --${id} ${value} --percentage relative`);
    await page.click("#clear");
  }
  await page.evaluate(() => scrollTo(0, 0));
  const map = await (await page.$("#activity"))?.boundingBox();
  assert.ok(map);
  await page.mouse.move(map.x + 0.3 * map.width, map.y + 5);
  await page.mouse.down();
  await page.mouse.move(map.x + 0.7 * map.width, map.y + 5);
  await page.mouse.up();
  const flags = await text("#selection-flags");
  assert.match(flags, /^--time /);
  await agreesWith(`--event cpu-clock ${flags}`);
}

async function otherPages() {
  await open("perf.data --tid 101");
  assert.match(await text("#filters"), /filtered with --tid 101/);
  await agreesWith("--event cpu-clock --tid 101 --percentage relative");
  fastreport("perf.data -o saved.parquet");
  await open("saved.parquet");
  await agreesWith("--event cpu-clock");
  await open("diff perf.data saved.parquet --event cpu-clock");
  const { rows } = JSON.parse(fastreport("diff perf.data saved.parquet --format json")).events[0];
  assert.deepEqual(
    await texts("td.verdict"),
    rows.map((/** @type {{ verdict: string }} */ row) => row.verdict),
  );
}

try {
  await backForwardAndReload();
  if (!isFirefox) {
    await searchAndZoom();
    await select();
    await otherPages();
  }
} finally {
  await browser.close();
}
