// The trust summary: how the samples were attributed, and what the recordings lost.

function drawTrust(trust) {
  const sum = (counts) => counts.reduce((total, count) => total + count, 0);
  const buckets = {
    exact: trust.exact,
    recovered: sum(Object.values(trust.recovered)),
    unresolved: sum(trust.unresolved.map((entry) => entry.samples)),
  };
  const meter = element("div", "meter");
  for (const [name, count] of Object.entries(buckets)) {
    const part = meter.appendChild(element("span", ""));
    Object.assign(part.style, { width: formatShare(count, trust.samples), background: `var(--${name})` });
    byId("trust-legend").append(swatch(`var(--${name})`, `${formatCount(count)} ${name} (${formatShare(count, trust.samples)})`));
  }

  const counted = (counts) => Object.entries(counts).filter(([, count]) => count).map(([name, count]) => [count, name]);
  const unresolved = trust.unresolved.map(({ samples, object, reason, detail, remedy }) =>
    [samples, object, detail ? `${reason}: ${detail}` : reason, remedy]);
  const lost = counted({ "samples lost": trust.lost_samples, "records lost": trust.lost_records, "times throttled": trust.throttles });
  const damage = trust.damage.map(({ bytes_lost, file, offset, cause }) => [bytes_lost, file, `0x${offset.toString(16)}`, cause]);
  byId("trust").append(
    meter,
    ...trustTable("Unresolved", ["Samples", "Object", "Reason", "Remedy"], unresolved),
    ...trustTable("Recovered", ["Samples", "Rule"], counted(trust.recovered)),
    ...trustTable("Stacks cut short", ["Stacks", "Reason"], counted(trust.cut_stacks)),
    ...trustTable("Stacks through code without frame pointers", ["Stacks", "Object"], counted(trust.missing_frame_pointers)),
    ...trustTable("Lost while recording", ["Count", "What"], lost),
    ...trustTable("Gaps in hardware trace", ["Count", "Cause"], counted(trust.trace_losses)),
    ...trustTable("Damage", ["Bytes", "File", "Offset", "Cause"], damage),
    ...(trust.notes.length ? [element("h4", "", "Notes")] : []),
    ...trust.notes.slice(0, 500).map((note) => element("p", "muted", note)),
  );
}

/** A heading and a table whose first column is a count, or nothing if there are no rows. */
function trustTable(title, columns, rows) {
  if (!rows.length) return [];
  const line = (tag, cells) => element("tr", "", ...cells.map((cell, index) => element(tag, index ? "" : "count", cell)));
  const lines = rows.sort((a, b) => b[0] - a[0]).slice(0, 500).map(([count, ...rest]) => line("td", [formatCount(count), ...rest]));
  const heading = rows.length > lines.length ? `${title} (the largest ${lines.length} of ${rows.length})` : title;
  return [element("h4", "", heading), element("div", "scroll", element("table", "", line("th", columns), ...lines))];
}
