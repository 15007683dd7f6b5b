// Holds the present state of every agent of a large store, from the pages of agent_list.py. It answers the
// same questions as a `Moment` does, so the tree and the totals can show either.

import { addSpending } from "./spending.js";
import { byPath } from "./log.js";

/** An agent whose history is not loaded. `latest` has some of the fields of a row of the log. */
class ListedAgent {
  isListedOnly = true;
  children = [];
  crashes = 0;
  /** What the agent and its descendants have spent, or null if that must be added up again. */
  total = null;

  constructor(id, parent) {
    this.id = id;
    this.parent = parent;
    this.root = parent?.root ?? this;
    this.size = 0;
    this.root.size++;
    parent?.children.push(this);
  }
}

export class AgentList {
  agents = new Map();
  /** The roots in the order of their creation. */
  roots = [];
  isComplete = false;
  /** How many trees have been erased since the list was started. */
  erasures = 0;
  #alive = null;

  /** Adds an `AgentListPage`, and returns whether anything changed. */
  addPage({ agents, crashes, erased, alive, more }) {
    const engines = alive && new Set(alive);
    const sameEngines = engines?.size === this.#alive?.size && (alive ?? []).every((id) => this.#alive.has(id));
    const [known, wasComplete] = [this.roots.length, this.isComplete];
    this.#alive = engines;
    this.isComplete ||= !more;
    for (const listed of agents) this.#update(listed);
    if (this.roots.length > known) this.roots.sort(byPath);
    for (const id of crashes) if (this.agents.has(id)) this.agents.get(id).crashes++;
    if (erased.length) this.#erase(new Set(erased));
    return agents.length + crashes.length + erased.length > 0 || !sameEngines || wasComplete !== this.isComplete;
  }

  row({ latest }) {
    return latest.engine && this.#alive && !this.#alive.has(latest.engine) ? { ...latest, activity: "stranded" } : latest;
  }

  crashesOf(agent) {
    return agent.crashes;
  }

  spentWithDescendants(agent) {
    const { tokens, cost } = agent.latest;
    const add = (sum, child) => addSpending(sum, this.spentWithDescendants(child));
    return (agent.total ??= agent.children.reduce(add, { tokens, cost: cost ?? 0, unpriced: cost === null }));
  }

  #update([id, parentId, path, label, agent_type, imported, damaged, activity, status, engine, tokens, cost, updated_at]) {
    let agent = this.agents.get(id);
    if (!agent) {
      this.agents.set(id, (agent = new ListedAgent(id, this.agents.get(parentId))));
      if (!agent.parent) this.roots.push(agent);
    }
    const depth = agent.parent ? agent.parent.latest.depth + 1 : 0;
    agent.latest = { path, depth, label, agent_type, imported, damaged, activity, status, engine, tokens, cost, updated_at };
    for (let above = agent; above; above = above.parent) above.total = null;
  }

  #erase(rootIds) {
    this.erasures += rootIds.size;
    this.roots = this.roots.filter((root) => !rootIds.has(root.id));
    for (const [id, agent] of this.agents) if (rootIds.has(agent.root.id)) this.agents.delete(id);
  }
}
