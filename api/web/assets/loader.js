// Loads the store's data and keeps it up to date. A small store is loaded whole, into one `Log`. Of a large
// store, the `Log` holds only the tree that the reader looks at, and an `AgentList` has the other trees.

import { AgentList } from "./agent_list.js";
import { Log } from "./log.js";

const POLL_MILLISECONDS = 500;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Loader {
  log = new Log();
  /** The present state of all agents, or null if `log` holds the whole store. */
  agentList = null;
  /** The root of the tree in `log`, or null if `log` holds the whole store or nothing. */
  rootId = null;
  /** Whether the store carries text while models stream it. */
  streams = false;
  /** This number grows whenever the data changes. */
  revision = 0;
  #source;
  #onChange;
  /** The log that batches are added to. A new edition replaces `log` only once it has caught up. */
  #incoming = this.log;
  #wanted = null;
  #errors = new Map();
  #wake = () => {};

  constructor(source, onChange) {
    this.#source = source;
    this.#onChange = onChange;
  }

  /** The message of a request that is failing, or null. */
  get error() {
    return this.#errors.values().next().value ?? null;
  }

  /** Whether every agent of the store has been loaded. */
  get isComplete() {
    return (this.agentList ?? this.log).isComplete;
  }

  /** The roots of all trees. The loaded tree's root comes from `log`. */
  get roots() {
    const { log, agentList } = this;
    if (!agentList) return log.roots;
    const unlisted = log.roots.filter((root) => !agentList.agents.has(root.id));
    return [...agentList.roots.map((root) => log.agents.get(root.id) ?? root), ...unlisted];
  }

  find(id) {
    return this.log.agents.get(id) ?? this.agentList?.agents.get(id);
  }

  /** Starts to load, with the tree of the agent `id` first. */
  async start(id) {
    let opening;
    while (!(opening = await this.attempt("opening", this.#source.opening(id)))) await sleep(POLL_MILLISECONDS);
    this.streams = opening.streams;
    if (!opening.whole) {
      this.agentList = new AgentList();
      this.#open(opening.root);
      this.#followAgents();
    }
    this.#followLog();
  }

  /** Makes sure that the tree of the agent `id` is the one that is loaded. */
  async openTreeOf(id) {
    this.#wanted = id;
    if (!this.agentList || !id || this.log.agents.has(id)) return;
    let root = this.find(id)?.root.id;
    while (root === undefined && this.#wanted === id) {
      root = (await this.attempt("opening", this.#source.opening(id)))?.root;
      if (root === undefined) await sleep(POLL_MILLISECONDS);
    }
    this.#errors.delete("opening");
    if (this.#wanted === id && root !== this.rootId) this.#open(root);
  }

  /** Returns what a request gives. If it fails, returns null, and keeps the error until `name` next succeeds. */
  async attempt(name, request) {
    const before = this.error;
    try {
      const answer = await request;
      this.#errors.delete(name);
      return answer;
    } catch (error) {
      this.#errors.set(name, error.message);
      return null;
    } finally {
      if (this.error !== before) this.#onChange();
    }
  }

  #open(rootId) {
    this.rootId = rootId;
    this.log = this.#incoming = new Log();
    this.log.isComplete = !rootId;
    this.#errors.delete("log");
    this.#wake();
    this.#changed();
  }

  #changed() {
    this.revision++;
    this.#onChange();
  }

  async #followLog() {
    for (;;) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      if ((this.rootId || !this.agentList) && (await this.#readLog())) continue;
      if (!this.#source.live) return;
      await Promise.race([woken, sleep(POLL_MILLISECONDS)]);
    }
  }

  /** Reads one batch, and returns whether more follow at once. */
  async #readLog() {
    const asked = this.#incoming;
    const request = this.#source.log(this.rootId, asked.edition, asked.commits.length).catch((error) => {
      if (error.status !== 404) throw error;
      if (asked === this.#incoming) this.#open(null); // The tree has been erased.
    });
    const batch = await this.attempt("log", request);
    if (!batch || asked !== this.#incoming) return false;
    if (batch.edition !== asked.edition) this.#incoming = new Log(batch.edition);
    const hasChanged = this.#incoming.addBatch(batch);
    if (!batch.more || !this.log.commits.length) this.log = this.#incoming;
    if ((hasChanged || asked !== this.#incoming) && this.log === this.#incoming) this.#changed();
    return batch.more;
  }

  async #followAgents() {
    const ask = (cursor) => this.attempt("agents", this.#source.agents(cursor));
    for (let [cursor, request] = ["", ask("")]; ; ) {
      const page = await request;
      cursor = page?.cursor ?? cursor;
      // The server prepares the next page while the browser takes in this one.
      request = page?.more ? ask(cursor) : sleep(POLL_MILLISECONDS).then(() => ask(cursor));
      if (page?.restart) this.agentList = new AgentList();
      if (page?.erased.includes(this.rootId)) this.#open(null);
      if (page && (this.agentList.addPage(page) || page.restart)) this.#changed();
    }
  }
}
