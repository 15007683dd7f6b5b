// The search box. Its text filters the tree at once, and is then searched for in every transcript of the store.

import { byId, el, patch } from "./dom.js";
import { findIn } from "./texts.js";
import { count, counted, nameOf } from "./words.js";

const MOST_HITS = 50;
const TYPING_MILLISECONDS = 250;

export class Search {
  #view;
  #input = byId("filter");
  #timer = null;
  #isSearching = false;
  /** The latest answer: `{text, erasures}`, with `hits` or an `error`. */
  #answer = {};

  constructor(view, tree) {
    this.#view = view;
    this.#input.addEventListener("input", () => {
      tree.filterBy(this.#text);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => {
        this.#timer = null;
        view.redraw();
      }, TYPING_MILLISECONDS);
    });
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      const [agent, hit] = [tree.firstMatch, byId("hits").querySelector("button")];
      if (agent) view.select(agent.id);
      else if (event.key === "Enter") hit?.click();
      (agent ? byId("tree") : hit)?.focus();
    });
    byId("hits").addEventListener("click", ({ target }) => {
      const hit = target.closest("button")?.dataset;
      if (hit) view.openHit(hit.agent, Number(hit.position), this.#answer.text);
    });
  }

  draw() {
    const text = this.#text;
    byId("found").hidden = !text;
    if (!text) this.#answer = {};
    else if (!this.#timer) this.#search(text);
    const { hits = [], error } = this.#isAnswered(text) ? this.#answer : { error: "Searching the transcripts…" };
    byId("found-title").textContent = error ?? describeHits(hits.length);
    patch(byId("hits"), hits.slice(0, MOST_HITS).map((hit) => this.#hit(hit, text)));
  }

  get #text() {
    return this.#input.value.trim();
  }

  /** This changes when a tree is erased or the store is replaced, so that no hit outlives its tree. */
  get #erasures() {
    const { agentList, log } = this.#view.loader;
    return agentList ? agentList.erasures : log.edition;
  }

  #isAnswered(text) {
    return this.#answer.text === text && this.#answer.erasures === this.#erasures;
  }

  /** Only one search runs at a time, because each may scan the whole log. */
  async #search(text) {
    if (this.#isSearching || this.#isAnswered(text)) return;
    const asked = { text, erasures: this.#erasures };
    this.#isSearching = true;
    try {
      this.#answer = { ...asked, hits: await this.#view.source.search(text, MOST_HITS + 1) };
    } catch (error) {
      this.#answer = { ...asked, error: `The transcripts could not be searched: ${error.message}` };
    }
    this.#isSearching = false;
    this.#view.redraw();
  }

  #hit({ agent_id, label, position, text }, wanted) {
    const { loader, place } = this.#view;
    const agent = loader.find(agent_id);
    const name = agent ? nameOf(agent) : label;
    const tree = agent?.parent && `in ${nameOf(agent.root)}`;
    const isCurrent = place.find !== null && place.position === position;
    const make = () => {
      const { start, end } = findIn(text, wanted) ?? { start: 0, end: 0 };
      const where = el("span.byline", {}, el("b.name", {}, name), tree && el("span.name", {}, tree), el("span.at", {}, `position ${count(position)}`));
      const excerpt = el("span.excerpt", {}, text.slice(0, start), el("mark", {}, text.slice(start, end)), text.slice(end));
      const attributes = { "data-agent": agent_id, "data-position": position, "aria-current": isCurrent };
      return el("li", {}, el("button", attributes, where, excerpt));
    };
    return [position, make, JSON.stringify([name, tree, isCurrent, wanted])];
  }
}

function describeHits(number) {
  if (!number) return "No transcript has this text.";
  return number > MOST_HITS ? `The newest ${MOST_HITS} hits in transcripts. There are more.` : `${counted(number, "hit")} in transcripts`;
}
