// Uses pages as a person would, and holds their figures to the command line's.
// It runs in a folder that ../cli/page.rs makes. Arguments: fastreport, the browser, and a scenario.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

const [program, executablePath, scenario] = process.argv.slice(2);
const isFirefox = executablePath.includes("firefox");
const symfs = scenario === "code" ? [] : ["--symfs", "."];
/** @param {string} words */
const fastreport = (words) => execFileSync(program, [...words.split(" "), ...symfs], { encoding: "utf8" });

const PATIENCE = 300_000;
const offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"];
const browser = await puppeteer.launch({
  browser: isFirefox ? "firefox" : "chrome",
  executablePath,
  timeout: PATIENCE,
  protocolTimeout: PATIENCE,
  // Chromium's sandbox does not start for root.
  args: isFirefox ? [] : [...offline, ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])],
  defaultViewport: { width: 1400, height: 1400 },
});
const page = await browser.newPage();
page.setDefaultTimeout(PATIENCE);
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
  /** @type {{ period: number, rows: { symbol: string, period: number, children_period: number }[] }} */
  const table = JSON.parse(fastreport(`--format json --sort sym ${flags}`)).tables[0];
  const share = (/** @type {number} */ period) => `${((100 * period) / table.period).toFixed(2)}%`;
  const expected = table.rows.map((row) => `${share(row.period)} ${share(row.children_period)} ${row.symbol}`);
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

/** The figures in the header, by name. */
const facts = async () =>
  Object.fromEntries(await page.$$eval("#facts div", (all) => all.map((one) => [...one.children].map((part) => part.textContent))));
const activity = () => page.$eval("#activity", (map) => map.ariaLabel ?? "");

async function invertedAndCommands() {
  await open("perf.data");
  await page.click("#inverted");
  await page.focus("#flame-view");
  for (const key of /** @type {const} */ (["ArrowDown", "Enter"])) await page.keyboard.press(key);
  assert.notEqual(await text("#selected"), "main");
  assert.match(page.url(), /inverted=1.*zoom=/);
  assert.deepEqual(await texts("#commands td"), ["99.51%", "7", "app", "0.49%", "3", "a; b 2"]);
  await page.click("#commands tr");
  await agreesWith("--event cpu-clock --comms app --percentage relative");
  // A window with no room for the graph must raise no error.
  for (const size of [1, 1400]) {
    await page.setViewport({ width: size, height: size });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  }
}

async function idleMachine() {
  await open("perf.data");
  const shown = await facts();
  assert.deepEqual([shown["CPU time"], shown.Idle, shown.Duration, shown.CPUs], ["25 ms", "177 ms", "100 ms", "2"]);
  assert.match(await activity(), /CPU 0\D+25\.00% busy.*CPU 1\D+0\.00% busy/);
  assert.match(await text("#caveats"), /no stacks.*perf record -g/);
  assert.match(await text("#unnamed"), /^87\.62% is in code without a name/);
  assert.deepEqual(await texts("#functions td.name"), ["tool_0"]);
}

async function wideMachine() {
  await open("perf.data");
  assert.equal((await facts()).CPUs, "192");
  assert.equal((await activity()).match(/CPU \d+/g)?.length, 192);
  await agreesWith("--event cpu-clock");
  await page.select("#cpu", "189");
  await agreesWith("--event cpu-clock --cpu 189");
  await page.click("#clear");
  await page.click("#processes tr");
  const flags = await text("#selection-flags");
  assert.match(flags, /^--pid /);
  await agreesWith(`--event cpu-clock ${flags}`);
  await page.click("#clear");
  await page.select("#event", "page-faults");
  assert.equal(await text("#caveats"), "No samples of page-faults were recorded.");
}

async function waits() {
  await open("perf.data");
  await page.select("#event", "off-cpu");
  assert.equal((await facts())["Thread time"], "80 ms");
  await agreesWith("--off-cpu");
  await page.select("#event", "wall-clock");
  await page.reload();
  await page.waitForSelector("#facts dd");
  assert.match((await facts())["Thread time"], /^10[01]/);
  const rows = await texts("#functions td.name");
  assert.deepEqual(rows.toSorted(), ["app_0", "app_1", "app_2", "app_3"]);
}

async function merged() {
  fastreport("batch idle -o reports --comms tool --quiet");
  await page.goto(pathToFileURL("reports/merged/report.html").href);
  await page.waitForSelector("#facts dd");
  assert.match(await text("#filters"), /filtered with --comms tool/);
  assert.match(await text("#activity-empty"), /A merged report keeps no times/);
  assert.match(await text("#code-problem"), /A saved profile keeps no addresses/);
}

async function hotCode() {
  await open("perf.data");
  assert.equal(await text("#selected"), "work");
  assert.doesNotMatch(await text("#functions"), /stir/);
  /** @type {{ address: string, self: { period: number }[] }[]} */
  const instructions = JSON.parse(fastreport("annotate work --format json")).functions[0].instructions;
  const whole = instructions.reduce((sum, one) => sum + one.self[0].period, 0);
  const hottest = instructions.reduce((best, one) => (one.self[0].period > best.self[0].period ? one : best));
  const shown = await page.$$eval("#instructions tr", (all) => all.map(({ cells }) => [...cells].map((cell) => cell.textContent)));
  const [share, , , line] = shown.find((cells) => `0x${cells[1]}` === hottest.address) ?? [];
  assert.ok(Math.abs(Number.parseFloat(share) - (100 * hottest.self[0].period) / whole) < 0.006, share);
  assert.equal(line, "app.c:5");
  assert.match(await text("#lines"), /app\.c:7.*app\.c:5 +stir/);
  assert.doesNotMatch(await text("#code"), /a secret/);

  await page.click("#inlined");
  assert.equal(await text("#selected"), "stir");
  await open("perf.data --html-source");
  assert.match(await text("#lines"), /a secret/);
}

/**
 * @param {string} folder
 * @param {() => Promise<void>} use
 */
async function within(folder, use) {
  process.chdir(folder);
  await use();
  process.chdir("..");
}

try {
  if (scenario === "code") await hotCode();
  else await backForwardAndReload();
  if (scenario === "views") {
    await searchAndZoom();
    await select();
    await otherPages();
    await invertedAndCommands();
    await within("idle", idleMachine);
    await within("wide", wideMachine);
    await within("waits", waits);
    await merged();
  }
} finally {
  await browser.close();
}
