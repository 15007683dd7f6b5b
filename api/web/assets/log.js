// Holds the commits that the page has received, indexed so that any moment can be looked up. A "moment" is
// the index of a commit.

const AT_WORK = new Set(["queued", "running", "waiting", "awaiting-approval", "awaiting-answer", "sleeping"]);

/**
 * Returns the index of the last item whose key is at most `limit`, or -1. The items must be sorted by key.
 */
export function lastUpTo(items, limit, key = (item) => item) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) <= limit) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export const atWork = (row) => AT_WORK.has(row?.activity);
export const byPath = (a, b) => (a.latest.path < b.latest.path ? -1 : 1);

/** Returns the agent's ancestors from the root down, followed by the agent. */
export const lineageOf = (agent) => [...(agent.parent ? lineageOf(agent.parent) : []), agent];

/** One agent's history. `rows[i]` is the agent's state from the moment `moments[i]` on. */
class Agent {
  moments = [];
  rows = [];
  runs = [];
  marks = [];
  children = [];
  /** For a branch's root, the marks of its cuts. A branch of a branch can have several. */
  cuts = [];
  /** The moments at which the agent was recovered from a crash. */
  crashes = [];
  hasLedTeam = false;

  constructor(id, parent) {
    this.id = id;
    this.parent = parent;
    this.root = parent?.root ?? this;
    parent?.children.push(this);
  }

  get latest() {
    return this.rows.at(-1);
  }

  *subtree() {
    yield this;
    for (const child of this.children) yield* child.subtree();
  }
}

export class Log {
  store = "";
  commits = [];
  agents = new Map();
  /** The roots in the order of their creation. */
  roots = [];
  /** Whether the log has caught up with the store, at least once. */
  isComplete = false;
  /** The time of the last commit that is not an import, whose time would be that of another program's log. */
  lastLiveTime = null;
  /** Every time at which something happened, unsorted. */
  times = [];
  /** The moments at which a run was found to have crashed. */
  crashes = [];
  /** The roots of the trees that are branches. */
  branches = new Set();
  #stranded = {};
  #working = 0;

  constructor(edition = "") {
    this.edition = edition;
  }

  get end() {
    return this.commits.length - 1;
  }

  /** Adds a batch of commits (a `TimelinePage` from timeline.py), and returns whether anything changed. */
  addBatch({ store, commits, stranded, more }) {
    const isSame = JSON.stringify(stranded) === JSON.stringify(this.#stranded) && (this.isComplete || more);
    const known = this.roots.length;
    this.store = store;
    this.isComplete ||= !more;
    this.#stranded = stranded;
    for (const commit of commits) this.#commit(commit);
    if (this.roots.length > known) this.roots.sort(byPath);
    return commits.length > 0 || !isSame;
  }

  /** Returns the last moment that ends at or before a position, or -1. */
  momentAt(position) {
    return lastUpTo(this.commits, position, (commit) => commit.position);
  }

  /**
   * Returns the agent's row at a moment, if the agent existed then. An agent is shown as stranded only at the
   * end of the log, because the server knows only which engines are alive now. `lost` then names the engine.
   */
  row(agent, moment) {
    const row = agent.rows[lastUpTo(agent.moments, moment)];
    const lost = moment === this.end && this.#stranded[agent.id];
    return lost ? { ...row, activity: "stranded", lost } : row;
  }

  /** Adds up the agents' usage. What a branch's source spent before the cut does not count. */
  spending(agents, moment) {
    const sum = { input: 0, read: 0, written: 0, output: 0, unanswered: 0, cost: 0, unpriced: false };
    for (const agent of agents) {
      const usage = this.row(agent, moment)?.usage;
      if (!usage || moment < agent.root.cuts.at(-1)?.moment) continue;
      sum.input += usage.input_tokens;
      sum.read += usage.cache_read_tokens;
      sum.written += usage.cache_write_tokens;
      sum.output += usage.output_tokens;
      sum.unanswered += usage.unanswered_calls;
      sum.cost += usage.cost_usd ?? 0;
      sum.unpriced ||= usage.cost_usd === null;
    }
    return { ...sum, tokens: sum.input + sum.output };
  }

  #commit({ position, time, agents, marks }) {
    const moment = this.commits.length;
    // If one commit creates both a parent and its child, the parent must be added first.
    const changes = Object.entries(agents).sort(([, a], [, b]) => (a.depth ?? 0) - (b.depth ?? 0));
    for (const [id, change] of changes) {
      const agent = this.agents.get(id) ?? this.#add(id, change.parent_id);
      const row = { ...agent.latest, ...change };
      this.#working += atWork(row) - atWork(agent.latest);
      agent.moments.push(moment);
      agent.rows.push(row);
      agent.hasLedTeam ||= row.leads;
    }
    for (const mark of marks) this.#mark(this.agents.get(mark.agent), { ...mark, moment });
    if (time) this.times.push(time);
    const imported = changes.some(([id]) => this.agents.get(id).latest.imported);
    if (changes.length && !imported) this.lastLiveTime = time;
    this.commits.push({ position, time, imported, working: this.#working });
  }

  #add(id, parentId) {
    const agent = new Agent(id, this.agents.get(parentId));
    this.agents.set(id, agent);
    if (!agent.parent) this.roots.push(agent);
    return agent;
  }

  #mark(agent, mark) {
    const run = agent.runs.at(-1);
    this.times.push(mark.time);
    if (mark.kind === "cut") this.branches.add(agent);
    if (mark.kind === "cut") agent.cuts.push(mark);
    else if (mark.kind === "start") agent.runs.push({ start: mark, end: null });
    else if (mark.kind !== "end") agent.marks.push(mark);
    else if (run) run.end = mark;
    if (mark.kind === "end" && mark.detail === "crashed") for (const each of [this, agent]) each.crashes.push(mark.moment);
  }
}
