"use strict";
const TOOLTIP_RADIUS_PIXELS = 24;
const tooltip = document.getElementById("tooltip");

function findNearestMarker({ target, clientX, clientY }) {
  let nearest = target.closest("[data-tooltip]");
  if (nearest) return nearest;
  let minDistance = TOOLTIP_RADIUS_PIXELS;
  for (const marker of target.closest(".plot")?.querySelectorAll("[data-tooltip]") ?? []) {
    const { x, y, width, height } = marker.getBoundingClientRect();
    const distance = Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
    if (distance < minDistance) [nearest, minDistance] = [marker, distance];
  }
  return nearest;
}

function updateTooltip(event) {
  const marker = findNearestMarker(event);
  tooltip.hidden = !marker;
  if (!marker) return;
  tooltip.textContent = marker.dataset.tooltip;
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 4;
  const top = event.clientY - tooltip.offsetHeight - 12;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 12, maxLeft))}px`;
  tooltip.style.top = `${top < 0 ? event.clientY + 16 : top}px`;
}

// Empty cells sort last in both directions.
function sortTable(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const cell of header.parentElement.cells) cell.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const entries = [...body.rows].map((row) => ({ row, text: row.cells[header.cellIndex].textContent.trim() }));
  const collator = new Intl.Collator("en", { numeric: true });
  entries.sort(
    (a, b) =>
      Number(!a.text) - Number(!b.text) ||
      sign * (parseFloat(a.text) - parseFloat(b.text) || collator.compare(a.text, b.text)),
  );
  for (const { row } of entries) body.append(row);
}

// MLflow displays the report in a sandboxed frame, where navigation to a fragment is blocked.
function followLink(event, link) {
  event.preventDefault();
  const target = document.getElementById(link.getAttribute("href").slice(1));
  document.querySelector(".selected")?.classList.remove("selected");
  target?.classList.add("selected");
  target?.scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
}

// On a narrow screen, each cell displays its column's title.
const columnTitles = [...document.querySelectorAll("th")].map((header) => header.textContent);
for (const cell of document.querySelectorAll("td")) cell.dataset.label = columnTitles[cell.cellIndex];

document.addEventListener("pointermove", updateTooltip, { passive: true });
document.addEventListener("scroll", () => (tooltip.hidden = true), { passive: true });
document.addEventListener("click", (event) => {
  updateTooltip(event);
  const link = event.target.closest('a[href^="#"]');
  const header = event.target.closest("th");
  if (link) followLink(event, link);
  else if (header) sortTable(header);
});
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
