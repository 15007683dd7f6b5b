// The page's entry point. It holds the state (the log, the selected moment and the selected agent), redraws
// the parts of the page, and handles the keyboard shortcuts.

import { byId, clamp } from "./dom.js";
import { Inspector } from "./inspector.js";
import { Log } from "./log.js";
import { forgetColours } from "./palette.js";
import { Slider } from "./slider.js";
import { EmbeddedData, Server } from "./sources.js";
import { drawSummary } from "./summary.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

class View {
  log = new Log();
  selected = null;
  connectionError = null;
  /** The selected moment, or null to stay at the end of the log as it grows. */
  #pinned = null;
  #grown = false;
  #frame = null;
  #tree = new Tree(this);
  #timeline = new Timeline(this);
  #slider = new Slider(this);
  #inspector = new Inspector(this);

  constructor(source) {
    this.source = source;
    addEventListener("keydown", (event) => this.#onKeyDown(event));
    new ResizeObserver(() => this.redraw()).observe(byId("board"));
    DARK.addEventListener("change", () => this.#setTheme(""));
    byId("branches").addEventListener("click", ({ target: { dataset } }) => {
      if (dataset.moment) this.seek(Number(dataset.moment));
      else this.select(this.log.agents.get(dataset.agent));
    });
    byId("theme").addEventListener("click", () => {
      this.#setTheme(document.documentElement.style.colorScheme ? "" : DARK.matches ? "light" : "dark");
    });
  }

  get moment() {
    return this.#pinned ?? this.log.end;
  }

  follow() {
    const onError = (connectionError) => {
      if (connectionError !== this.connectionError) this.redraw();
      this.connectionError = connectionError;
    };
    return this.source.follow((batch) => this.#addBatch(batch), onError);
  }

  select(agent) {
    if (!agent) return;
    this.selected = agent;
    this.#tree.reveal(agent);
    this.redraw();
  }

  move(moment) {
    this.#pinned = moment >= this.log.end ? null : clamp(moment, 0, this.log.end);
    this.redraw();
  }

  /** Goes to a moment that the user chose, and stops playback. */
  seek(moment) {
    this.#slider.pause();
    this.move(moment);
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (this.#grown) this.#timeline.measure();
      this.#grown = false;
      Object.assign(byId("trouble"), { hidden: !this.connectionError, textContent: this.connectionError });
      drawSummary(this);
      this.#inspector.draw();
      this.#tree.draw();
      this.#timeline.draw(this.#tree.lanes);
      this.#slider.draw();
    });
  }

  #addBatch(batch) {
    const newEdition = batch.edition !== this.log.edition;
    if (newEdition) [this.log, this.selected, this.#pinned] = [new Log(batch.edition), null, null];
    if (!this.log.addBatch(batch) && !newEdition) return;
    this.selected ??= this.log.order[0];
    this.#grown = true;
    this.redraw();
  }

  #setTheme(scheme) {
    document.documentElement.style.colorScheme = scheme;
    forgetColours();
    this.redraw();
  }

  #onKeyDown(event) {
    // Some keyboard layouts need Alt, or Ctrl with Alt, to type a bracket.
    if (event.target === byId("filter") || event.metaKey || (event.ctrlKey && !event.altKey)) return;
    const own = this.selected?.moments ?? [];
    const action = {
      "/": () => byId("filter").select(),
      "?": () => byId("keys").togglePopover(),
      1: () => this.#inspector.open("transcript"),
      2: () => this.#inspector.open("authority"),
      3: () => this.#inspector.open("cost"),
      ",": () => this.seek(this.moment - 1),
      ".": () => this.seek(this.moment + 1),
      "[": () => this.seek(own.findLast((moment) => moment < this.moment) ?? this.moment),
      "]": () => this.seek(own.find((moment) => moment > this.moment) ?? this.moment),
      p: () => this.#slider.playOrPause(),
      l: () => this.seek(Infinity),
      "+": () => this.#timeline.zoom(2),
      "=": () => this.#timeline.zoom(2),
      "-": () => this.#timeline.zoom(0.5),
      "<": () => this.#timeline.pan(-0.25),
      ">": () => this.#timeline.pan(0.25),
      f: () => this.#timeline.fit(this.selected),
      0: () => this.#timeline.fit(null),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

const packed = byId("packed").textContent;
await new View(packed ? new EmbeddedData(packed) : new Server()).follow();
