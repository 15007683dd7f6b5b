// The tree of agents, as a collapsible list. Only the rows in view exist in the document.

import { byId, clamp, patch } from "./dom.js";
import { Listing, ORDERS } from "./listing.js";
import { lineageOf } from "./log.js";
import { agentRow } from "./row.js";

export const ROW_HEIGHT = 30;

export class Tree {
  /** Maps each agent in view whose history is loaded to the distance from the top of the view to its middle. */
  lanes = new Map();
  #view;
  #listing;
  /** The agents as they were last drawn. */
  #listed = [];
  /** The id of an agent to scroll to, as soon as it has been loaded. */
  #toReveal = null;
  #box = byId("tree");

  constructor(view) {
    this.#view = view;
    this.#listing = new Listing(view);
    this.#box.style.setProperty("--row", `${ROW_HEIGHT}px`);
    this.#box.addEventListener("scroll", () => view.redraw());
    this.#box.addEventListener("keydown", (event) => this.#onKeyDown(event));
    this.#box.addEventListener("click", ({ target }) => this.#onClick(target));
    const sortOnClick = (id, first, second) =>
      byId(id).addEventListener("click", () => this.#sort(this.#listing.order === first ? second : first));
    sortOnClick("by-age", "oldest", "newest");
    sortOnClick("by-cost", "costliest", "cheapest");
  }

  get firstMatch() {
    return this.#listing.agents.find((agent) => this.#listing.matches(agent));
  }

  filterBy(text) {
    this.#listing.filterBy(text);
    this.#showFromTop();
    if (!text) this.reveal(this.#view.place.agent);
  }

  sortByNext() {
    this.#sort(ORDERS[(ORDERS.indexOf(this.#listing.order) + 1) % ORDERS.length]);
  }

  expand(agent) {
    this.#listing.setExpanded(agent, true);
  }

  reveal(id) {
    this.#toReveal = id;
  }

  draw() {
    const toReveal = this.#view.loader.find(this.#toReveal);
    if (toReveal) this.#listing.expandAbove(toReveal);
    this.#relist(this.#view.place.agent);
    if (toReveal) this.#scrollTo(toReveal);

    const [first, shown] = this.#inView();
    const middle = (index) => (first + index + 0.5) * ROW_HEIGHT - this.#box.scrollTop;
    this.lanes = new Map(shown.map((agent, index) => [agent, middle(index)]).filter(([agent]) => !agent.isListedOnly));
    patch(byId("rows"), shown.map((_, index) => agentRow(this.#view, this.#listing, first + index)));

    const { agent: selected } = this.#view.place;
    if (shown.some(({ id }) => id === selected)) this.#box.setAttribute("aria-activedescendant", `agent-${selected}`);
    else this.#box.removeAttribute("aria-activedescendant");
    Object.assign(byId("nothing"), { hidden: this.#listed.length > 0, textContent: this.#whyEmpty() });
    byId("board").dataset.order = this.#listing.order;
  }

  #whyEmpty() {
    if (!this.#view.loader.isComplete) return "Reading the store…";
    return this.#listing.isFiltered ? "No agent has this name, id or state." : "This store has no agents yet.";
  }

  /** Returns the index of the first row in view, and the agents in view. */
  #inView() {
    const { scrollTop, clientHeight } = this.#box;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    return [first, this.#listed.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT))];
  }

  #indexOf(id) {
    return this.#listed.findIndex((agent) => agent.id === id);
  }

  /** Returns whether any of the agent's children are listed. */
  #isOpen(agent) {
    return this.#listed[this.#indexOf(agent.id) + 1]?.parent?.id === agent.id;
  }

  /**
   * Takes over the current list, and scrolls so that one row stays where it is on the screen. That is the row
   * of the agent `id` if it is in view, or else the first row in view that is still listed.
   */
  #relist(id) {
    const { agents } = this.#listing;
    if (agents === this.#listed) return;
    const [[first, shown], { scrollTop }] = [this.#inView(), this.#box];
    this.#listed = agents;
    byId("rows").style.height = `${agents.length * ROW_HEIGHT}px`;
    for (const anchor of [...shown.filter((agent) => agent.id === id), ...shown]) {
      const index = this.#indexOf(anchor.id);
      if (index < 0) continue;
      const moved = index - (first + shown.indexOf(anchor));
      if (moved) this.#box.scrollTop = scrollTop + moved * ROW_HEIGHT;
      return;
    }
  }

  #scrollTo(agent) {
    const top = this.#indexOf(agent.id) * ROW_HEIGHT;
    if (top >= 0) this.#box.scrollTop = clamp(this.#box.scrollTop, top + ROW_HEIGHT - this.#box.clientHeight, top);
    // While the agent's tree is being loaded, its row may leave the list and come back.
    if (!agent.isListedOnly) this.#toReveal = null;
  }

  #showFromTop() {
    [this.#listed, this.#toReveal, this.#box.scrollTop] = [[], null, 0];
    this.#view.redraw();
  }

  #sort(order) {
    this.#listing.order = order;
    this.#showFromTop();
  }

  #setExpanded(agent, isExpanded) {
    const { selected } = this.#view;
    this.#listing.toggle(agent, isExpanded);
    this.#relist(agent.id);
    if (!isExpanded && selected && lineageOf(selected).includes(agent)) this.#view.select(agent.id);
    this.#view.redraw();
  }

  #onClick(target) {
    const agent = this.#view.loader.find(target.closest("[data-id]")?.dataset.id);
    if (!agent) return;
    if (target.matches(".twisty")) return this.#setExpanded(agent, !this.#isOpen(agent));
    if (agent.isListedOnly) this.expand(agent);
    this.#view.select(agent.id);
  }

  #onKeyDown(event) {
    const { selected } = this.#view;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    this.#relist(selected?.id);
    const at = this.#indexOf(selected?.id);
    const isOpen = selected && this.#isOpen(selected);
    const page = Math.floor(this.#box.clientHeight / ROW_HEIGHT);
    const select = (agent) => agent && this.#view.select(agent.id, "keys");
    const go = (index) => select(this.#listed[clamp(index, 0, this.#listed.length - 1)]);
    const action = {
      ArrowUp: () => go(at - 1),
      ArrowDown: () => go(at + 1),
      PageUp: () => go(at - page),
      PageDown: () => go(at + page),
      Home: () => go(0),
      End: () => go(Infinity),
      ArrowRight: () => (isOpen || !selected ? go(at + 1) : this.#setExpanded(selected, true)),
      ArrowLeft: () => (isOpen ? this.#setExpanded(selected, false) : select(selected?.parent)),
      Enter: () => byId("page").focus(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
