// Activity as a heat map: a row per CPU, and time from left to right.

const LABEL_WIDTH = 64;
const AXIS_HEIGHT = 20;

class Activity {
  constructor(event) {
    this.event = event;
    const choice = byId("timeline");
    choice.replaceChildren(...event.activity.map(({ recording }) => element("option", "", recordingName(data.recordings[recording]))));
    choice.hidden = event.activity.length < 2;
    choice.onchange = () => this.draw();
    attachTip(byId("activity"), (x, y) => this.describe(x, y));
    this.draw();
  }

  draw() {
    const { event } = this;
    this.timeline = event.activity[byId("timeline").selectedIndex];
    byId("activity").hidden = !this.timeline;
    byId("activity-note").textContent = "The samples have no times.";
    if (!this.timeline) return;

    const { cpus, bucket_nanoseconds: bucket } = this.timeline;
    const buckets = cpus[0][1].length;
    const busiest = cpus.reduce((most, [, periods]) => Math.max(most, ...periods), 1);
    // A clock shows how busy a CPU was. Other events, and samples without a CPU, have no natural full scale.
    this.isLoad = event.is_time && cpus[0][0] !== null && busiest < 2 * bucket;
    const full = this.isLoad ? bucket : busiest;
    const leftOut = event.timelines_left_out ? ` ${event.timelines_left_out} more recordings are left out.` : "";
    byId("activity-note").textContent =
      `Full colour is ${this.isLoad ? "a busy CPU" : formatPeriod(event, full)} over a step of ${formatTime(bucket)}.${leftOut}`;

    this.rowHeight = Math.max(2, Math.min(22, Math.floor(520 / cpus.length)));
    const height = this.rowHeight * cpus.length;
    const [context, width] = prepareCanvas(byId("activity"), height + AXIS_HEIGHT);
    this.step = (width - LABEL_WIDTH) / buckets;
    const edge = (index) => Math.round(LABEL_WIDTH + index * this.step);
    context.font = "11px system-ui, Helvetica, Arial, sans-serif";
    const [accent, muted] = [themeColor("--accent"), themeColor("--muted")];
    cpus.forEach(([cpu, periods], row) => {
      const y = row * this.rowHeight;
      context.fillStyle = accent;
      periods.forEach((period, index) => {
        context.globalAlpha = period ? 0.14 + 0.86 * Math.min(1, period / full) : 0.04;
        context.fillRect(edge(index), y, edge(index + 1) - edge(index), this.rowHeight - (this.rowHeight > 5 ? 2 : 0));
      });
      context.globalAlpha = 1;
      context.fillStyle = muted;
      if (row % Math.ceil(14 / this.rowHeight) === 0) context.fillText(cpuName(cpu), 0, y + Math.max(6, this.rowHeight / 2));
    });

    const rough = (buckets * bucket * 70) / Math.max(70, width - LABEL_WIDTH);
    const tick = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
    for (let time = 0; edge(time / bucket) < width - 40; time += tick) {
      context.fillRect(edge(time / bucket), height, 1, 6);
      context.fillText(time ? formatTime(time) : "0", edge(time / bucket) + 3, height + 11);
    }
  }

  describe(x, y) {
    const { cpus, bucket_nanoseconds: bucket } = this.timeline;
    const index = Math.floor((x - LABEL_WIDTH) / this.step);
    const [cpu, periods] = cpus[Math.floor(y / this.rowHeight)] ?? [];
    if (periods?.[index] === undefined) return null;
    const load = this.isLoad ? ` · ${formatShare(periods[index], bucket)} busy` : "";
    return [`${cpuName(cpu)} at ${formatTime(index * bucket)}`, formatPeriod(this.event, periods[index]) + load];
  }
}

const cpuName = (cpu) => (cpu === null ? "any CPU" : `CPU ${cpu}`);
const recordingName = ({ name, host }) => (host ? `${name} on ${host}` : name);
