// Draws the totals at the top of the page, as of the selected moment.

import { byId, el, patch, printable } from "./dom.js";
import { atWork, lastUpTo } from "./log.js";
import { count, money, compactCount } from "./words.js";

export function drawSummary({ log, moment }) {
  const rows = log.order.map((agent) => log.row(agent, moment)).filter(Boolean);
  const spent = log.spending(log.order, moment);
  const some = (term, number, tone) => (number ? [[term, count(number), tone]] : []);
  const figures = [
    ["agents", count(rows.length)],
    ...some("at work", rows.filter(atWork).length, "running"),
    ...some("stranded", rows.filter((row) => row.activity === "stranded").length, "stranded"),
    ...some("failed", rows.filter((row) => row.status === "failed").length, "failed"),
    ...some("recovered", lastUpTo(log.crashes, moment) + 1, "stranded"),
    ["tokens", compactCount(spent.tokens)],
    ["cost", spent.unpriced && !spent.cost ? "unknown" : money(spent)],
  ];
  const figure = (term, value, tone) => el("div", { "data-tone": tone }, el("dt", {}, term), el("dd", {}, value));
  patch(byId("summary"), figures.map((each) => [each.join(), () => figure(...each)]));
  byId("store").textContent = printable(log.store);
  document.title = log.store ? `${printable(log.store)} · Retinue` : "Retinue";
}
