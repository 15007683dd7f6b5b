// The panel for the selected agent. It draws the heading and the tabs, and fetches what the open tab shows. In
// these scripts, `details` is the JSON of an `AgentDetails` from agent_details.py.

import { TABS } from "./address.js";
import { authorityPage } from "./authority.js";
import { costPage } from "./cost.js";
import { byId, note, patch } from "./dom.js";
import { Fetched, keepLatest } from "./fetched.js";
import { agentHeading } from "./heading.js";
import { Pane } from "./pane.js";
import { teamPage } from "./team.js";
import { TranscriptPane } from "./transcript.js";

const KEPT_PANES = 10;

export class Inspector {
  #view;
  #details;
  #teams;
  #page = byId("page");
  /** The panes that were shown last, by agent and tab. */
  #panes = new Map();
  /** This pane says why a tab cannot be shown, and so leaves the tab's own pane as it is. */
  #notice = new Pane(this.#page, false);
  #shown = null;

  constructor(view) {
    this.#view = view;
    this.#details = new Fetched((id) => view.source.details(id), () => view.redraw());
    this.#teams = new Fetched((id) => view.source.team(id), () => view.redraw());
    byId("inspector").addEventListener("click", ({ target }) => {
      if (target.role === "tab") view.openTab(target.id);
      if (!target.dataset.agent) return;
      view.select(target.dataset.agent);
      this.#page.focus();
    });
    byId("tabs").addEventListener("keydown", ({ key }) => {
      const [names, step] = [TABS.filter((name) => !byId(name).hidden), { ArrowLeft: -1, ArrowRight: 1 }[key]];
      if (!step) return;
      view.openTab(names.at((names.indexOf(view.place.tab) + step) % names.length));
      byId(view.place.tab).focus();
    });
  }

  /** Notes the reader's place. Call this before anything on the page changes. */
  notePlace() {
    this.#shown?.notePlace();
  }

  /** Makes the selected agent's transcript show the address's place again, although that has not changed. */
  forgetPlace() {
    this.#panes.get(`${this.#view.place.agent} transcript`)?.forgetPlace();
  }

  draw() {
    const { place, selected: agent } = this.#view;
    byId("inspector").hidden = !place.agent;
    for (const name of TABS) {
      Object.assign(byId(name), { ariaSelected: name === place.tab, tabIndex: name === place.tab ? 0 : -1 });
    }
    byId("team").hidden = !agent?.root.hasLedTeam && place.tab !== "team";
    this.#page.setAttribute("aria-labelledby", place.tab);
    patch(byId("agent"), agent ? [agentHeading(this.#view, agent)] : []);
    const obstacle = this.#obstacle(agent) ?? this.#drawTab(agent);
    if (obstacle) (this.#shown = this.#notice).show([note(obstacle)]);
  }

  /** Returns the reason why no tab can be shown for the agent, if there is one. */
  #obstacle(agent) {
    const { log, loader, moment } = this.#view;
    if (agent && !agent.isListedOnly) {
      return log.row(agent, moment) ? null : "At this point in the log, this agent has not been started.";
    }
    if (agent || !log.isComplete) return loader.error ?? "Reading…";
    return "The agent that the address names is not in this store. Its tree may have been erased.";
  }

  /** Draws the open tab, or returns the reason why it cannot be drawn yet. */
  #drawTab(agent) {
    const { log, moment, place, streaming } = this.#view;
    const context = { log, agent, moment, place, position: log.commits[moment].position };
    if (place.tab === "team") return this.#drawTeam(context);

    const { value: details, error } = this.#details.get(agent.id, agent.latest.version);
    const notes = [
      details?.damage && `This agent's later events cannot be shown: ${details.damage}`,
      details && error && `The latest events cannot be shown: ${error}`,
    ].filter(Boolean).map(note);
    if (place.tab === "cost") return void this.#pane(agent).show([...costPage(context), ...notes]);
    if (!details) return error ?? "Reading…";
    if (place.tab === "authority") return void this.#pane(agent).show([...authorityPage({ ...context, details }), ...notes]);
    const isLive = this.#view.isAtEnd && log.row(agent, moment).activity !== "stranded";
    const draft = streaming.draftOf(agent, isLive && details.open_request);
    this.#pane(agent).draw({ ...context, details, draft }, notes);
  }

  #drawTeam(context) {
    const { root } = context.agent;
    if (!root.hasLedTeam) return "This tree has no team.";
    const version = root.children.reduce((sum, child) => sum + child.latest.version, root.latest.version);
    const { value: history, error } = this.#teams.get(root.id, version);
    if (!history) return error ?? "Reading…";
    const trouble = history.damage ?? error;
    const notes = trouble ? [note(`The team's later changes cannot be shown: ${trouble}`)] : [];
    this.#pane(root).show([...teamPage({ ...context, history }), ...notes]);
  }

  /** Returns the agent's pane for the open tab, which the caller then shows. */
  #pane(agent) {
    const { tab } = this.#view.place;
    const create = () => (tab === "transcript" ? new TranscriptPane(this.#page, () => this.#view.redraw()) : new Pane(this.#page, false));
    this.#shown = this.#panes.get(`${agent.id} ${tab}`) ?? create();
    keepLatest(this.#panes, `${agent.id} ${tab}`, this.#shown, KEPT_PANES);
    return this.#shown;
  }
}
