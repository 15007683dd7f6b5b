// The tree of agents, as a collapsible list. Only the rows in view exist in the document.

import { byId, clamp, el, patch } from "./dom.js";
import { nameOf, stateOf } from "./words.js";

export const ROW_HEIGHT = 30;
const STATE_NAMES = { "awaiting-approval": "needs approval", "awaiting-answer": "needs an answer" };

export class Tree {
  /** Maps each agent in view to the distance from the top of the view to the middle of its row. */
  lanes = new Map();
  #view;
  #listed = [];
  #collapsed = new Set();
  #box = byId("tree");
  #filter = byId("filter");

  constructor(view) {
    this.#view = view;
    this.#box.style.setProperty("--row", `${ROW_HEIGHT}px`);
    this.#box.addEventListener("scroll", () => view.redraw());
    this.#box.addEventListener("keydown", (event) => this.#onKeyDown(event));
    this.#box.addEventListener("click", ({ target }) => {
      const agent = view.log.agents.get(target.closest("[data-id]")?.dataset.id);
      if (agent && target.matches(".twisty")) this.#setCollapsed(agent, !this.#collapsed.has(agent.id));
      else if (agent) view.select(agent);
    });
    this.#filter.addEventListener("input", () => view.redraw());
    this.#filter.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      view.select(view.log.order.find((agent) => this.#matches(agent)));
      this.#box.focus();
    });
  }

  reveal(agent) {
    for (const above of agent.lineage.slice(0, -1)) this.#collapsed.delete(above.id);
    this.#list();
    const top = this.#listed.indexOf(agent) * ROW_HEIGHT;
    if (top < 0) return;
    this.#box.scrollTop = clamp(this.#box.scrollTop, top + ROW_HEIGHT - this.#box.clientHeight, top);
  }

  draw() {
    this.#list();
    const { scrollTop, clientHeight } = this.#box;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const shown = this.#listed.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    this.lanes = new Map(shown.map((agent, index) => [agent, (first + index + 0.5) * ROW_HEIGHT - scrollTop]));
    patch(byId("rows"), shown.map((agent, index) => this.#row(agent, first + index)));

    const { selected, log } = this.#view;
    if (this.lanes.has(selected)) this.#box.setAttribute("aria-activedescendant", `agent-${selected.id}`);
    else this.#box.removeAttribute("aria-activedescendant");
    byId("nothing").hidden = shown.length > 0;
    if (log.edition) byId("nothing").textContent = log.order.length ? "No agent matches." : "This store has no agents yet.";
  }

  #matches(agent) {
    const wanted = this.#filter.value.trim().toLowerCase();
    const { label, agent_type, imported } = agent.latest;
    const state = stateOf(this.#view.log.row(agent, this.#view.moment));
    const words = [label, agent_type, imported && "imported", state];
    return agent.id.startsWith(wanted) || words.some((word) => word && word.toLowerCase().includes(wanted));
  }

  #list() {
    const { order } = this.#view.log;
    const kept = new Set();
    if (this.#filter.value.trim()) {
      for (const agent of order) if (this.#matches(agent)) agent.lineage.forEach((each) => kept.add(each));
    } else {
      for (const agent of order) {
        if (!agent.parent || (kept.has(agent.parent) && !this.#collapsed.has(agent.parent.id))) kept.add(agent);
      }
    }
    this.#listed = [...kept];
    byId("rows").style.height = `${kept.size * ROW_HEIGHT}px`;
  }

  #row(agent, index) {
    const { log, moment, selected } = this.#view;
    const { depth, imported, agent_type } = agent.latest;
    const state = stateOf(log.row(agent, moment));
    const name = nameOf(agent);
    const open = agent.children.length ? this.#listed[index + 1]?.parent === agent : null;
    const attributes = {
      id: `agent-${agent.id}`,
      role: "treeitem",
      "data-id": agent.id,
      "data-tone": state,
      "aria-level": depth + 1,
      "aria-posinset": agent.parent && agent.siblingsBefore + 1,
      "aria-setsize": agent.parent?.children.length,
      "aria-expanded": open,
      "aria-selected": agent === selected,
      "--index": index,
      "--depth": Math.min(depth, 8),
    };
    const tag = imported ? "imported" : agent_type;
    const parts = () => [
      el("span.twisty", {}),
      el("span.name", { title: name }, name),
      open === false && el("span.tag", {}, `+${agent.children.length}`),
      tag && el("span.tag", {}, tag),
      el("span.state", {}, STATE_NAMES[state] ?? state),
    ];
    const key = JSON.stringify([attributes, name, tag, agent.children.length]);
    return [key, () => el("div.row", attributes, el("div.cell", {}, parts()))];
  }

  #setCollapsed(agent, collapsed) {
    this.#collapsed[collapsed ? "add" : "delete"](agent.id);
    if (collapsed && this.#view.selected?.lineage.includes(agent)) this.#view.select(agent);
    this.#view.redraw();
  }

  #onKeyDown(event) {
    const { selected } = this.#view;
    if (!selected || event.altKey || event.ctrlKey || event.metaKey) return;
    const at = this.#listed.indexOf(selected);
    const open = this.#listed[at + 1]?.parent === selected;
    const page = Math.floor(this.#box.clientHeight / ROW_HEIGHT);
    const go = (index) => this.#view.select(this.#listed[clamp(index, 0, this.#listed.length - 1)]);
    const action = {
      ArrowUp: () => go(at - 1),
      ArrowDown: () => go(at + 1),
      PageUp: () => go(at - page),
      PageDown: () => go(at + page),
      Home: () => go(0),
      End: () => go(Infinity),
      ArrowRight: () => (open ? go(at + 1) : this.#setCollapsed(selected, false)),
      ArrowLeft: () => (open && !this.#filter.value ? this.#setCollapsed(selected, true) : this.#view.select(selected.parent)),
      Enter: () => byId("page").focus(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.#list();
  }
}
