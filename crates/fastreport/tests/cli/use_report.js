// Uses the HTML report as a person would, and leaves what it saw in an <output> element.
{
  const one = (selector) => document.querySelector(selector);
  const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
  const rows = (selector) => [...document.querySelectorAll(`${selector} tr[title]`)].map((row) => [...row.cells].map((cell) => cell.textContent));
  const point = (id, type, x, y) => {
    const box = one(id).getBoundingClientRect();
    one(id).dispatchEvent(new MouseEvent(type, { clientX: box.left + x, clientY: box.top + y }));
    return one("#tip h3")?.textContent;
  };
  const enter = (id, value, type) => {
    one(id).value = value;
    one(id).dispatchEvent(new Event(type));
  };

  const seen = { title: document.title, images: document.images.length, facts: texts("#facts dd") };
  seen.functions = Object.fromEntries(rows("#functions").map(([own, total, , name]) => [name, [own, total]]));
  one("[data-sort=total]").click();
  seen.firstByTotal = rows("#functions")[0][3];
  one("#functions tbody").rows[0].click();
  one("#callees").rows[0].click();
  seen.callers = rows("#callers").map((cells) => cells.slice(0, 2));
  seen.callees = rows("#callees").map((cells) => cells.slice(0, 2));

  enter("#search", "ONERROR|^<.script", "input");
  seen.matched = one("#matched").textContent;
  seen.matchingRows = rows("#functions").length;

  seen.tipBeforeZoom = point("#flame", "mousemove", 2, 27);
  point("#flame", "click", 600, 27);
  seen.tipAfterZoom = point("#flame", "mousemove", 2, 27);
  seen.activityTip = point("#activity", "mousemove", 68, 5);

  enter("#event", "page-faults", "change");
  seen.otherEvent = texts("#facts dd").slice(0, 2);
  document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
}
