// Draws the top of the page: the totals as of the selected moment, and where each branch came from.

import { byId, el, patch, printable } from "./dom.js";
import { atWork, lastUpTo } from "./log.js";
import { agentLink, badge, count, money, compactCount } from "./words.js";

export function drawSummary({ log, moment }) {
  const rows = log.order.map((agent) => log.row(agent, moment)).filter(Boolean);
  const spent = log.spending(log.order, moment);
  const some = (term, number, tone) => (number ? [[term, count(number), tone]] : []);
  const figures = [
    ["agents", count(rows.length)],
    ...some("at work", rows.filter(atWork).length, "running"),
    ...some("asking", rows.filter((row) => row.activity === "awaiting-answer").length, "awaiting-answer"),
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
  drawBranches(log);
}

function drawBranches(log) {
  const keyOf = (root) => JSON.stringify([log.edition, root.id, root.latest.branch, log.order.length]);
  patch(byId("branches"), [...log.branches].map((root) => [keyOf(root), () => branchLine(log, root)]));
  for (const node of document.querySelectorAll(".of-branch")) node.hidden = !log.branches.size;
}

function branchLine(log, root) {
  const { source, position, changes } = root.latest.branch;
  const changed = Object.entries(changes).flatMap(([id, given]) => [agentLink(log, id), ` has ${given}. `]);
  return el(
    "p",
    {},
    badge("branch"),
    " ",
    agentLink(log, root.id),
    " is a branch of ",
    el("b", {}, source),
    ", cut ",
    el("button.link", { "data-moment": root.cuts.at(-1).moment }, `after position ${count(position)}`),
    ". ",
    changed.length ? changed : "No agent was changed.",
  );
}
