// The Cost tab: what an agent and its descendants have spent, and which of those agents spent most.

import { el } from "./dom.js";
import { count, agentLink, money, compactCount } from "./words.js";

const BIGGEST = 10;
const FIGURES = {
  "Input tokens": (sum) => count(sum.input),
  "of which read from cache": (sum) => count(sum.read),
  "of which written to cache": (sum) => count(sum.written),
  "Output tokens": (sum) => count(sum.output),
  "Unanswered calls": (sum) => count(sum.unanswered),
  Cost: money,
};

export function costPage({ log, agent, moment }) {
  const subtree = [...agent.subtree()];
  const [own, all] = [log.spending([agent], moment), log.spending(subtree, moment)];
  const make = () =>
    el(
      "div",
      {},
      subtree.length > 1 ? costTable({ Itself: own, "With descendants": all }) : costTable({ Itself: own }),
      log.branches.has(agent.root) && el("p.note", {}, "Calls that this branch copied or reused are not counted."),
      all.unpriced && el("p.note", {}, "A model with no known price adds tokens, but no cost."),
      subtree.length > 1 && all.tokens > 0 && biggestSpenders(log, subtree, moment, all.unpriced ? "tokens" : "cost"),
    );
  return [[JSON.stringify([own, all, subtree.length > 1, agent.root.cuts.length]), make]];
}

function costTable(columns) {
  const line = ([name, figure]) =>
    el("tr", {}, el("th", { scope: "row" }, name), Object.values(columns).map((sum) => el("td", {}, figure(sum))));
  const headings = Object.keys(columns).map((name) => el("th", { scope: "col" }, name));
  const head = el("thead", {}, el("tr", {}, el("td", {}), headings));
  return el("table.cost", {}, head, el("tbody", {}, Object.entries(FIGURES).map(line)));
}

function biggestSpenders(log, agents, moment, measure) {
  const spenders = agents.map((agent) => ({ id: agent.id, ...log.spending([agent], moment) }));
  const ranked = spenders.filter(({ tokens }) => tokens).sort((a, b) => b[measure] - a[measure]);
  const line = (sum) =>
    el(
      "li",
      { "--share": sum[measure] / (ranked[0][measure] || 1) },
      agentLink(log, sum.id),
      el("span", {}, measure === "cost" ? money(sum) : `${compactCount(sum.tokens)} tokens`),
    );
  return [el("h3", {}, "Who spent most"), el("ol.spenders", {}, ranked.slice(0, BIGGEST).map(line))];
}
