// Ties the views to the chosen event and the search.

let views = null;

function drawFacts(event) {
  const { trust } = data;
  const facts = [["Samples", formatCount(event.samples)], [event.is_time ? "CPU time" : "Event count", event.is_time ? formatTime(event.period) : formatCount(event.period)]];
  if (data.recordings.length === 1 && event.activity.length === 1) {
    const { cpus, bucket_nanoseconds } = event.activity[0];
    facts.push(["Duration", formatTime(Number((cpus[0][1].length * bucket_nanoseconds).toPrecision(2)))]);
    if (cpus[0][0] !== null) facts.push(["CPUs", formatCount(cpus.length)]);
  }
  facts.push(["Exactly named", formatShare(trust.exact, trust.samples)]);
  if (trust.lost_samples) facts.push(["Lost samples", formatCount(trust.lost_samples), "warning"]);
  if (trust.damage.length) facts.push(["Damaged places", formatCount(trust.damage.length), "warning"]);
  byId("facts").replaceChildren(...facts.map(([name, value, style]) => element("div", "", element("dt", "", name), element("dd", style ?? "", value))));
}

function showEvent() {
  const none = { name: "", samples: 0, period: 0, flame: [], functions: [], calls: [], activity: [] };
  const event = data.events[byId("event").selectedIndex] ?? none;
  const functions = new Functions(event);
  views = { event, functions, flame: new Flame(event, (key) => functions.select(key)), activity: new Activity(event) };
  drawFacts(event);
  search();
}

function search() {
  const text = byId("search").value;
  // Names such as `operator()` or `a[0]` are also found as they are typed, whatever they mean as a pattern.
  let pattern = null;
  try {
    pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
  } catch {}
  const found = (name) => name.includes(text) || pattern?.test(name);
  const matches = text ? names.map(({ name, object }) => found(name) || found(object)) : null;
  views.functions.search(matches);
  const share = formatShare(views.flame.search(matches), views.event.period);
  byId("matched").textContent = text ? `${views.event.flame_is_pruned ? "At least " : ""}${share} matched` : "";
}

function start() {
  const { recordings } = data;
  const title = recordings.length === 1 ? recordingName(recordings[0]) : `${recordings.length} recordings`;
  document.title = `${title} – fastreport`;
  byId("title").textContent = title;
  byId("subtitle").textContent = recordings.length === 1 ? recordings[0].command : recordings.slice(0, 50).map(recordingName).join(", ");
  byId("subtitle").title = byId("subtitle").textContent;
  byId("event").append(...data.events.map((event) => element("option", "", event.name)));
  byId("event").hidden = !data.events.length;
  byId("event").onchange = showEvent;
  byId("search").oninput = search;
  drawTrust(data.trust);
  showEvent();

  const redraw = () => {
    views.flame.layOut();
    views.flame.draw();
    views.activity.draw();
  };
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("keydown", (press) => {
    if (press.key === "Escape") byId("reset").click();
    if (press.key === "/" && document.activeElement !== byId("search")) {
      press.preventDefault();
      byId("search").focus();
    }
  });
}

start();
