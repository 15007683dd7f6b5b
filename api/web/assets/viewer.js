// The page's entry point. It holds the reader's place (the agent, the position and the tab, as address.js
// describes them), changes the place on behalf of the parts of the page, and redraws those parts.

import { Address } from "./address.js";
import { byId, printable } from "./dom.js";
import { EmbeddedData } from "./embedded.js";
import { Inspector } from "./inspector.js";
import { setUpKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { Moment } from "./moment.js";
import { Search } from "./search.js";
import { Server } from "./server.js";
import { Slider } from "./slider.js";
import { Streaming } from "./streaming.js";
import { Summary } from "./summary.js";
import { setUpTheme } from "./theme.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";

class View {
  #address = new Address((place) => this.#returnTo(place));
  place = this.#address.read();
  streaming = new Streaming(this);
  /** Whether the reader or the address chose the agent. If not, the first root is selected. */
  #isChosen = this.place.agent !== null;
  #frame = null;
  #states = {};
  #summary = new Summary(this);
  #tree = new Tree(this);
  #search = new Search(this, this.#tree);
  #timeline = new Timeline(this);
  #slider = new Slider(this);
  #inspector = new Inspector(this);

  constructor(source) {
    this.source = source;
    this.loader = new Loader(source, () => this.#onData());
    setUpTheme(() => this.redraw());
    setUpKeys(this, { tree: this.#tree, timeline: this.#timeline, slider: this.#slider });
    new ResizeObserver(() => this.redraw()).observe(byId("board"));
  }

  async start() {
    this.#tree.reveal(this.place.agent);
    const first = this.place.agent;
    await this.loader.start(first);
    if (this.place.agent !== first) this.loader.openTreeOf(this.place.agent);
    if (this.loader.streams) this.streaming.follow();
  }

  get log() {
    return this.loader.log;
  }

  get selected() {
    return this.loader.find(this.place.agent);
  }

  /** Whether the page shows the end of the log, and stays there as the log grows. */
  get isAtEnd() {
    return this.place.position === null;
  }

  /** The index of the commit that is shown. A hit's event may be anywhere in its commit. */
  get moment() {
    const { position, find } = this.place;
    if (this.isAtEnd) return this.log.end;
    return find ? Math.min(this.log.end, this.log.momentAt(position - 1) + 1) : this.log.momentAt(position);
  }

  /** The loaded agents at the moment that is shown. */
  get states() {
    const key = `${this.loader.revision} ${this.moment}`;
    if (this.#states.key !== key) this.#states = { key, moment: new Moment(this.log, this.moment) };
    return this.#states.moment;
  }

  /** Returns what knows the agent's state: a `Moment`, or the `AgentList` if the agent's tree is not loaded. */
  statesOf(agent) {
    return agent.isListedOnly ? this.loader.agentList : this.states;
  }

  /** Selects an agent. A tree that has to be loaded first is shown at its end. */
  select(id, gesture) {
    if (id === this.place.agent) return this.#showAgent();
    const isLoaded = this.log.agents.has(id);
    if (!isLoaded) this.#slider.pause();
    const position = isLoaded && !this.isAtEnd ? (this.log.commits[this.moment]?.position ?? 0) : null;
    this.#go({ agent: id, position, find: null }, gesture);
    this.#showAgent();
  }

  openHit(agent, position, find) {
    this.#slider.pause();
    this.#go({ agent, position, find, tab: "transcript" });
    this.#inspector.forgetPlace();
    this.#showAgent();
  }

  openTab(tab) {
    this.#go({ tab });
  }

  move(moment, gesture) {
    const { commits, end } = this.log;
    const index = Math.max(0, moment);
    this.#go({ position: index >= end ? null : commits[index].position, find: null }, gesture);
  }

  /** Goes to a moment that the user chose, and stops playback. */
  seek(moment, gesture) {
    this.#slider.pause();
    this.move(moment, gesture);
  }

  /** Goes to the end of the log, and to the end of the transcript. */
  goToEnd() {
    this.seek(Infinity);
    this.#inspector.forgetPlace();
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.#inspector.notePlace();
      const { error } = this.loader;
      Object.assign(byId("trouble"), { hidden: !error, textContent: printable(error ?? "") });
      this.#summary.draw();
      this.#search.draw();
      this.#inspector.draw();
      this.#tree.draw();
      this.#timeline.draw(this.#tree.lanes);
      this.#slider.draw();
    });
  }

  #go(change, gesture) {
    this.place = { ...this.place, ...change };
    this.#address.visit(this.place, gesture);
    this.redraw();
  }

  #returnTo(place) {
    this.#slider.pause();
    this.place = place;
    this.#showAgent();
    this.#onData();
  }

  #showAgent() {
    this.#isChosen = this.place.agent !== null;
    this.loader.openTreeOf(this.place.agent);
    this.#tree.reveal(this.place.agent);
    this.redraw();
  }

  #onData() {
    const first = !this.#isChosen && !this.selected && this.loader.roots[0];
    if (first) {
      this.#address.correct((this.place = { ...this.place, agent: first.id }));
      this.#tree.expand(first);
      this.loader.openTreeOf(first.id);
    }
    this.redraw();
  }
}

const packed = byId("packed").textContent;
await new View(packed ? new EmbeddedData(packed) : new Server()).start();
