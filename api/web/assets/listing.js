// Decides which agents the tree lists and in what order, from the filter, the sort order and what is collapsed.

import { atWork, lineageOf } from "./log.js";
import { costliestFirst } from "./spending.js";
import { stateName, stateOf } from "./words.js";

export const ORDERS = ["oldest", "newest", "costliest", "cheapest"];

export class Listing {
  order = ORDERS[0];
  #view;
  /** The text to filter by, in lower case. */
  #filter = "";
  /** The ids of the agents that the reader has expanded or collapsed since the filter last changed. */
  #toggled = new Set();
  /** Whether an agent is expanded, by its id, where that differs from the default. */
  #expanded = new Map();
  #key = null;
  #agents = [];
  #ranks = new Map();

  constructor(view) {
    this.#view = view;
  }

  /** The listed agents. The array is the same object until the list may have changed. */
  get agents() {
    const { loader, moment } = this.#view;
    const key = [loader.revision, this.order, (this.isFiltered || this.isByCost) && moment, this.#filter].join();
    if (key !== this.#key) {
      [this.#key, this.#agents, this.#ranks] = [key, [], new Map()];
      const roots = this.order === "newest" ? loader.roots.toReversed() : loader.roots;
      this.#addAll(roots, this.isFiltered);
    }
    return this.#agents;
  }

  get isFiltered() {
    return this.#filter !== "";
  }

  filterBy(text) {
    this.#filter = text.toLowerCase();
    this.#toggled.clear();
    this.#key = null;
  }

  get isByCost() {
    return this.order === "costliest" || this.order === "cheapest";
  }

  /** Returns a listed agent's number among its listed siblings, and how many they are. */
  rankOf(agent) {
    const { number, siblings } = this.#ranks.get(agent);
    return [number, siblings.count];
  }

  /** Lists all of an agent's children or none, whatever the filter is. */
  toggle(agent, isExpanded) {
    this.#toggled.add(agent.id);
    this.setExpanded(agent, isExpanded);
  }

  setExpanded(agent, isExpanded) {
    this.#expanded.set(agent.id, isExpanded);
    this.#key = null;
  }

  expandAbove(agent) {
    for (const above of lineageOf(agent).slice(0, -1)) if (!this.isExpanded(above)) this.setExpanded(above, true);
  }

  /** In a store that is loaded one tree at a time, the roots are collapsed at first. */
  isExpanded(agent) {
    return this.#expanded.get(agent.id) ?? Boolean(agent.parent || !this.#view.loader.agentList);
  }

  /** Returns whether the filter matches the agent's name, type or id, or a word that the page uses for its state. */
  matches(agent) {
    const states = this.#view.statesOf(agent);
    const [row, { label, agent_type, imported }] = [states.row(agent), agent.latest];
    const words = [
      label,
      agent_type,
      imported && "imported",
      stateOf(row),
      stateName(row),
      atWork(row) && "at work",
      row?.activity === "awaiting-answer" && "asking",
      states.crashesOf(agent) && "recovered",
    ];
    return agent.id.startsWith(this.#filter) || words.some((word) => word && word.toLowerCase().includes(this.#filter));
  }

  /** Lists siblings and their descendants. With `onlyMatches`, only the matches and their ancestors remain. */
  #addAll(agents, onlyMatches) {
    const siblings = { count: 0 };
    for (const agent of this.#sorted(agents)) {
      const length = this.#agents.push(agent);
      const obeysFilter = this.isFiltered && !this.#toggled.has(agent.id);
      if (obeysFilter || this.isExpanded(agent)) this.#addAll(agent.children, obeysFilter);
      if (onlyMatches && obeysFilter && this.#agents.length === length && !this.matches(agent)) this.#agents.pop();
      else this.#ranks.set(agent, { number: ++siblings.count, siblings });
    }
  }

  #sorted(agents) {
    if (!this.isByCost || agents.length < 2) return agents;
    const sign = this.order === "costliest" ? 1 : -1;
    const pairs = agents.map((agent) => [agent, this.#view.statesOf(agent).spentWithDescendants(agent)]);
    return pairs.sort(([, a], [, b]) => sign * costliestFirst(a, b)).map(([agent]) => agent);
  }
}
