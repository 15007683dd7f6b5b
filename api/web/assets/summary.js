// The top of the page: the totals of the store, and where each branch came from.

import { byId, el, patch, printable } from "./dom.js";
import { atWork } from "./log.js";
import { addSpending, NO_SPENDING } from "./spending.js";
import { agentLink, badge, count, money, compactCount } from "./words.js";

export class Summary {
  #view;
  #drawnFor = null;

  constructor(view) {
    this.#view = view;
    byId("branches").addEventListener("click", ({ target: { dataset } }) => {
      if (dataset.moment) view.seek(Number(dataset.moment));
      else if (dataset.agent) view.select(dataset.agent);
    });
  }

  /** The totals are those of the selected moment. For a large store, only the present totals are known. */
  draw() {
    const { log, loader, moment, isAtEnd, states } = this.#view;
    const key = `${loader.revision} ${loader.agentList ? isAtEnd : moment}`;
    if (key === this.#drawnFor) return;
    this.#drawnFor = key;
    const trees = loader.agentList ? [["trees", count(loader.agentList.roots.length)]] : [];
    const figure = (term, value, tone) => el("div", { "data-tone": tone }, el("dt", {}, term), el("dd", {}, value));
    const figures = [...trees, ...totals(loader.agentList ?? states)];
    patch(byId("summary"), figures.map((each) => [each[0], () => figure(...each), each[1]]));
    const caveat = !loader.isComplete ? "still reading; so far" : loader.agentList && !isAtEnd ? "totals as of now" : "";
    Object.assign(byId("caveat"), { hidden: !caveat, textContent: caveat });
    if (log.store) {
      byId("store").textContent = printable(log.store);
      document.title = `${printable(log.store)} · Retinue`;
    }
    drawBranches(log);
  }
}

/** Returns a term, a value and a tone for each total of a `Moment` or an `AgentList`. */
function totals(states) {
  const agents = [...states.agents.values()];
  const rows = agents.map((agent) => states.row(agent)).filter(Boolean);
  const spent = states.roots.reduce((sum, root) => addSpending(sum, states.spentWithDescendants(root)), NO_SPENDING);
  const some = (term, number, tone) => (number ? [[term, count(number), tone]] : []);
  return [
    [rows.length === 1 ? "agent" : "agents", count(rows.length)],
    ...some("at work", rows.filter(atWork).length, "running"),
    ...some("asking", rows.filter((row) => row.activity === "awaiting-answer").length, "awaiting-answer"),
    ...some("stranded", rows.filter((row) => row.activity === "stranded").length, "stranded"),
    ...some("failed", rows.filter((row) => row.status === "failed").length, "failed"),
    ...some("recovered", agents.filter((agent) => states.crashesOf(agent)).length, "stranded"),
    ["tokens", compactCount(spent.tokens)],
    ["cost", spent.unpriced && !spent.cost ? "unknown" : money(spent)],
  ];
}

function drawBranches(log) {
  const keyOf = (root) => JSON.stringify([log.edition, root.id, root.latest.branch, log.agents.size]);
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
