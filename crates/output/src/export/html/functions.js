// The sortable table of functions, and the callers and callees of the chosen one.

const PAGE_ROWS = 200;
const CALL_ROWS = 7;

class Functions {
  constructor(event) {
    this.event = event;
    this.all = event.functions.map(([key, samples, own, total]) => ({ ...names[key], key, samples, own, total }));
    this.byKey = new Map(this.all.map((row) => [row.key, row]));
    this.matches = null;
    for (const button of document.querySelectorAll("[data-sort]")) button.onclick = () => this.sort(button.dataset.sort);
    byId("more").onclick = () => this.draw(this.shown + 5 * PAGE_ROWS);
    this.sort("own");
    for (const id of ["selected", "selected-note", "callers", "callees"]) byId(id).replaceChildren();
    this.select(this.all[0]?.key);
  }

  sort(column) {
    const ascending = column === this.column ? !this.ascending : column === "name" || column === "object";
    Object.assign(this, { column, ascending });
    const sign = ascending ? 1 : -1;
    this.all.sort((a, b) => (a[column] < b[column] ? -sign : a[column] > b[column] ? sign : b.total - a.total));
    for (const button of document.querySelectorAll("[data-sort]")) {
      button.parentNode.ariaSort = button.dataset.sort !== column ? "none" : ascending ? "ascending" : "descending";
    }
    this.draw(PAGE_ROWS);
  }

  search(matches) {
    this.matches = matches;
    this.draw(PAGE_ROWS);
  }

  draw(shown) {
    this.shown = shown;
    const { period, functions_left_out } = this.event;
    const rows = this.matches ? this.all.filter((row) => this.matches[row.key]) : this.all;
    const line = ({ key, own, total, samples }) =>
      this.line(key, shareCell(own, period), shareCell(total, period), element("td", "count", formatCount(samples)));
    byId("functions").tBodies[0].replaceChildren(...rows.slice(0, shown).map(line));
    byId("more").hidden = rows.length <= shown;
    const leftOut = functions_left_out ? `; the ${formatCount(functions_left_out)} lightest are left out` : "";
    byId("functions-note").textContent =
      `${formatCount(rows.length)} ${this.matches ? "matching" : "in all"}${leftOut}. Click one for its callers and callees.`;
    this.markSelected();
  }

  line(key, ...cells) {
    const { name, object, kind } = names[key];
    const place = kind === "command" ? "(command)" : kind === "inlined" ? `${object} (inlined)` : object;
    const row = element("tr", "", ...cells, element("td", "name", shortName(name)), element("td", "object", place));
    row.title = `${name}\n${place}`;
    row.dataset.key = key;
    if (this.byKey.has(key)) {
      row.tabIndex = 0;
      row.onclick = () => this.select(key);
      row.onkeydown = (press) => press.key === "Enter" && this.select(key);
    }
    return row;
  }

  select(key) {
    const row = this.byKey.get(key);
    if (!row) return;
    this.selected = key;
    this.markSelected();
    byId("selected").textContent = row.name;
    const [own, total] = [row.own, row.total].map((period) => formatPeriod(this.event, period));
    byId("selected-note").textContent = `${row.object} · self ${own} · total ${total}. Shares below are of this total.`;
    for (const [id, near, far] of [["callers", 1, 0], ["callees", 0, 1]]) {
      const calls = this.event.calls.filter((call) => call[near] === key);
      const lines = calls.slice(0, CALL_ROWS).map((call) => this.line(call[far], shareCell(call[2], row.total)));
      const rest = () => calls.slice(CALL_ROWS).map((call) => this.line(call[far], shareCell(call[2], row.total)));
      if (calls.length > CALL_ROWS) {
        const more = element("tr", "muted", element("td", ""), element("td", "", `Show ${calls.length - CALL_ROWS} more`));
        more.tabIndex = 0;
        more.onclick = () => more.replaceWith(...rest());
        lines.push(more);
      }
      byId(id).replaceChildren(...(lines.length ? lines : [element("tr", "muted", element("td", "", "Nothing"))]));
    }
  }

  markSelected() {
    for (const row of byId("functions").tBodies[0].rows) row.classList.toggle("chosen", Number(row.dataset.key) === this.selected);
  }
}

function shareCell(part, whole) {
  const cell = element("td", "share", formatShare(part, whole));
  cell.style.setProperty("--share", cell.textContent);
  return cell;
}
