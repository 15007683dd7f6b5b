// The panel for the selected agent. It draws the heading and the tabs, and fetches the agent's details. In
// these scripts, `details` is the JSON of an `AgentDetails` from agent_details.py.

import { authorityPage } from "./authority.js";
import { costPage } from "./cost.js";
import { byId, el, patch } from "./dom.js";
import { LINES_AT_ONCE, transcriptPage } from "./transcript.js";
import { badge, money, nameOf, compactCount, stateOf } from "./words.js";

const PAGES = { transcript: transcriptPage, authority: authorityPage, cost: costPage };
const RETRY_MILLISECONDS = 2000;

export class Inspector {
  #view;
  #tab = "transcript";
  #limit = LINES_AT_ONCE;
  /** The latest response: `{agent, version}`, with `details` or an `error`. */
  #response = {};
  #fetching = false;
  #showing = null;
  #page = byId("page");

  constructor(view) {
    this.#view = view;
    byId("inspector").addEventListener("click", ({ target }) => {
      if (target.role === "tab") this.open(target.id);
      if (target.matches(".earlier")) this.#limit += LINES_AT_ONCE;
      if (target.dataset.agent) view.select(view.log.agents.get(target.dataset.agent));
      if (target.matches(".earlier, .link")) this.#page.focus();
      view.redraw();
    });
    byId("tabs").addEventListener("keydown", ({ key }) => {
      const [names, step] = [Object.keys(PAGES), { ArrowLeft: -1, ArrowRight: 1 }[key]];
      if (!step) return;
      this.open(names.at((names.indexOf(this.#tab) + step) % names.length));
      byId(this.#tab).focus();
    });
  }

  open(tab) {
    this.#tab = tab;
    this.#view.redraw();
  }

  draw() {
    const { log, moment, selected: agent } = this.#view;
    byId("inspector").hidden = !agent;
    if (!agent) return;
    for (const name of Object.keys(PAGES)) {
      Object.assign(byId(name), { ariaSelected: name === this.#tab, tabIndex: name === this.#tab ? 0 : -1 });
    }
    this.#page.setAttribute("aria-labelledby", this.#tab);
    this.#fetch(agent);
    const row = log.row(agent, moment);
    patch(byId("agent"), [[JSON.stringify([agent.id, row]), () => this.#heading(agent, row)]]);

    const page = this.#page;
    const showing = `${log.edition} ${agent.id} ${this.#tab}`;
    const fresh = showing !== this.#showing;
    const atEnd = page.scrollTop > 0 && page.scrollTop + page.clientHeight >= page.scrollHeight - 4;
    if (fresh) [this.#showing, this.#limit] = [showing, LINES_AT_ONCE];
    patch(page, this.#content(agent, row).map(([key, make]) => [`${showing} ${key}`, make]));
    if (fresh) page.scrollTop = 0;
    else if (atEnd) page.scrollTop = page.scrollHeight;
  }

  #content(agent, row) {
    const { log, moment } = this.#view;
    const { details, error } = this.#response.agent === agent ? this.#response : {};
    const note = (text) => [text, () => el("p.note", {}, text)];
    if (!row) return [note("At this point in the log, this agent has not been started.")];
    if (!details && this.#tab !== "cost") return [note(error ?? "Reading…")];
    const { position } = log.commits[moment];
    const nodes = PAGES[this.#tab]({ log, agent, details, moment, position, limit: this.#limit });
    return details?.damage ? [...nodes, note(`This agent's later events cannot be shown: ${details.damage}`)] : nodes;
  }

  #heading(agent, row) {
    const { mode, agent_type, provider, placement, imported, worktree, external_id } = row ?? agent.latest;
    const spent = this.#view.log.spending([agent], this.#view.moment);
    const about = [
      mode,
      agent_type,
      !imported && provider !== "spawn" && provider,
      placement !== "local" && placement,
      worktree?.branch,
      `${compactCount(spent.tokens)} tokens`,
      money(spent),
    ];
    const repeatsDiagnostic = row?.diagnostic && row.waiting_for?.includes(row.diagnostic);
    const origin = imported && badge(provider?.replace(":", " from ") ?? "imported", "accent");
    return el(
      "div",
      {},
      el("div.title", {}, el("h2", {}, nameOf(agent)), badge(stateOf(row)), origin),
      el("p.about", {}, about.filter(Boolean).join(" · "), el("code", { title: external_id }, agent.id)),
      row?.diagnostic && el("p.diagnostic", {}, row.diagnostic),
      row?.waiting_for && !repeatsDiagnostic && el("p.diagnostic", {}, `Waiting for ${row.waiting_for}`),
    );
  }

  /**
   * Fetches the agent's details if they are out of date. Only one request runs at a time, so holding down an
   * arrow key does not send a request for every agent that it passes.
   */
  async #fetch(agent) {
    const { version } = agent.latest;
    if (this.#fetching || (this.#response.agent === agent && this.#response.version === version)) return;
    this.#fetching = true;
    try {
      this.#response = { agent, version, details: await this.#view.source.details(agent.id) };
    } catch (error) {
      const details = this.#response.agent === agent ? this.#response.details : null;
      const failed = (this.#response = { agent, version, details, error: error.message });
      setTimeout(() => {
        failed.version = null;
        this.#view.redraw();
      }, RETRY_MILLISECONDS);
    }
    this.#fetching = false;
    this.#view.redraw();
  }
}
