// The heading of the selected agent's panel: its name, its state, what it has spent and what holds it up.

import { el } from "./dom.js";
import { badge, compactCount, dayAndClock, money, nameOf, stateName, stateOf } from "./words.js";

/** Returns the heading as an item for `patch`. */
export function agentHeading(view, agent) {
  const states = view.statesOf(agent);
  const [row, crashes] = [states.row(agent), states.crashesOf(agent)];
  const make = () => {
    const { imported, provider, external_id } = row ?? agent.latest;
    const origin = imported && badge(provider?.replace(":", " from ") ?? "imported", "accent");
    const badges = [badge(stateName(row), stateOf(row)), crashes > 0 && badge("recovered", "stranded"), origin];
    return el(
      "div",
      {},
      el("div.title", {}, el("h2", {}, nameOf(agent)), badges),
      el("p.about", {}, el("span", {}, describeAgent(view, agent, row)), el("code", { title: external_id }, agent.id)),
      diagnostics(row ?? {}).map((text) => el("p.diagnostic", {}, text)),
    );
  };
  return [agent.id, make, JSON.stringify([row, crashes])];
}

function describeAgent({ log, moment }, agent, row) {
  if (agent.isListedOnly) return "";
  const { mode, agent_type, provider, placement, imported, worktree } = row ?? agent.latest;
  const spent = log.spending([agent], moment);
  const about = [
    mode,
    agent_type,
    !imported && provider !== "spawn" && provider,
    placement !== "local" && placement,
    worktree?.branch,
    `${compactCount(spent.tokens)} tokens`,
    money(spent),
  ];
  return about.filter(Boolean).join(" · ");
}

function diagnostics({ diagnostic, waiting_for, lost }) {
  const repeatsDiagnostic = diagnostic && waiting_for?.includes(diagnostic);
  const heard = lost?.heard ? ` It was last heard in this tree on ${dayAndClock(lost.heard)}.` : "";
  return [
    lost && `Engine ${lost.engine} is gone, and no other has taken over.${heard}`,
    diagnostic,
    waiting_for && !repeatsDiagnostic && `Waiting for ${waiting_for}`,
  ].filter(Boolean);
}
