// Creates one row of the tree: an agent's name, its state, and its cost with that of its descendants.

import { el } from "./dom.js";
import { briefTime, count, counted, money, nameOf, stateName, stateOf } from "./words.js";

const DEEPEST_INDENT = 8;

/** Returns the row at an index of the `Listing` as an item for `patch`. */
export function agentRow(view, listing, index) {
  const [agent, next] = listing.agents.slice(index, index + 2);
  const isOpen = agent.children.length ? next?.parent === agent : null;
  const [number, siblings] = listing.rankOf(agent);
  const states = view.statesOf(agent);
  const [row, spent] = [states.row(agent), states.spentWithDescendants(agent)];
  const { depth, imported, agent_type } = agent.latest;
  const attributes = {
    id: `agent-${agent.id}`,
    role: "treeitem",
    "data-id": agent.id,
    "data-tone": stateOf(row),
    // Only the loaded tree can be shown as it was. The other rows show the present, and are marked.
    "data-present": agent.isListedOnly && !view.isAtEnd ? "" : null,
    "aria-level": depth + 1,
    "aria-posinset": number,
    "aria-setsize": siblings,
    "aria-expanded": isOpen,
    "aria-selected": agent.id === view.place.agent,
    "--index": index,
    "--depth": Math.min(depth, DEEPEST_INDENT),
  };
  const [name, state, tag] = [nameOf(agent), stateName(row), imported ? "imported" : agent_type];
  const [cost, hidden] = [row ? money(spent) : "", isOpen === false && `+${count(agent.children.length)}`];
  const aside = agent.isListedOnly && !agent.parent && describeTree(agent, view.isAtEnd);
  const cell = () =>
    el(
      "div.cell",
      {},
      el("span.twisty", {}),
      el("span.name", { title: name }, name),
      hidden && el("span.tag", {}, hidden),
      tag && el("span.tag.type", {}, tag),
      el("span.figures", {}, el("span.state", {}, state), el("span.spent", {}, cost)),
    );
  const make = () => el("div.row", attributes, cell(), aside && el("span.aside", {}, aside));
  return [agent.id, make, JSON.stringify([attributes, name, state, tag, cost, hidden, aside])];
}

/** Describes a tree whose timeline is not loaded. */
function describeTree(root, isAtEnd) {
  const time = Date.parse(root.latest.updated_at) / 1000;
  const parts = [!isAtEnd && "as it is now", time && briefTime(time), counted(root.size, "agent")];
  return parts.filter(Boolean).join(" · ");
}
