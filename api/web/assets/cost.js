// The Cost tab: what an agent and its descendants have spent, and which of those agents spent most.

import { el } from "./dom.js";
import { costliestFirst } from "./spending.js";
import { count, counted, agentLink, money, compactCount } from "./words.js";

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
      subtree.length > 1 && biggestSpenders(log, subtree, moment),
    );
  return [["cost", make, JSON.stringify([own, all, subtree.length > 1, agent.root.cuts.length])]];
}

function costTable(columns) {
  const line = ([name, figure]) =>
    el("tr", {}, el("th", { scope: "row" }, name), Object.values(columns).map((sum) => el("td", {}, figure(sum))));
  const headings = Object.keys(columns).map((name) => el("th", { scope: "col" }, name));
  const head = el("thead", {}, el("tr", {}, el("td", {}), headings));
  return el("table.cost", {}, head, el("tbody", {}, Object.entries(FIGURES).map(line)));
}

/** Ranks the agents by cost. Those without a price cannot be compared with the others, and get a list of their own. */
function biggestSpenders(log, agents, moment) {
  const spenders = agents.map((agent) => ({ id: agent.id, ...log.spending([agent], moment) }));
  const ranked = spenders.filter(({ tokens, cost }) => tokens || cost).sort(costliestFirst);
  const inTokens = (sum) => `${compactCount(sum.tokens)} tokens`;
  return [
    ...ranking(log, "Who spent most", ranked.filter((sum) => !sum.unpriced), "cost", money),
    ...ranking(log, "Without a price", ranked.filter((sum) => sum.unpriced), "tokens", inTokens),
  ];
}

function ranking(log, title, ranked, measure, format) {
  if (!ranked.length) return [];
  const line = (sum) =>
    el("li", { "--share": sum[measure] / (ranked[0][measure] || 1) }, agentLink(log, sum.id), el("span", {}, format(sum)));
  const rest = ranked.length > BIGGEST && el("p.note", {}, `The list leaves out ${counted(ranked.length - BIGGEST, "more agent")}.`);
  return [el("h3", {}, title), el("ol.spenders", {}, ranked.slice(0, BIGGEST).map(line)), rest];
}
