// The agents of a `Log` as they were at one moment. It answers the same questions as an `AgentList` does.

import { addSpending } from "./spending.js";

export class Moment {
  #log;
  #index;
  #totals = new Map();

  constructor(log, index) {
    this.#log = log;
    this.#index = index;
    this.agents = log.agents;
    this.roots = log.roots;
  }

  row(agent) {
    return this.#log.row(agent, this.#index);
  }

  /** Returns how many crashes the agent had been recovered from. */
  crashesOf(agent) {
    return agent.crashes.filter((moment) => moment <= this.#index).length;
  }

  spentWithDescendants(agent) {
    if (!this.#totals.has(agent)) {
      const add = (sum, child) => addSpending(sum, this.spentWithDescendants(child));
      this.#totals.set(agent, agent.children.reduce(add, this.#log.spending([agent], this.#index)));
    }
    return this.#totals.get(agent);
  }
}
