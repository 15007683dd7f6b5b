// The page's entry point. It holds the state (the log, the selected moment and the selected agent), redraws
// the parts of the page, and handles the keyboard shortcuts.

import { byId, clamp } from "./dom.js";
import { Inspector } from "./inspector.js";
import { Log } from "./log.js";
import { forgetColours } from "./palette.js";
import { Slider } from "./slider.js";
import { Packed, Server } from "./sources.js";
import { drawSummary } from "./summary.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

class View {
  log = new Log();
  chosen = null;
  trouble = null;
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
    addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.redraw()).observe(byId("board"));
    DARK.addEventListener("change", () => this.#setTheme(""));
    byId("theme").addEventListener("click", () => {
      this.#setTheme(document.documentElement.style.colorScheme ? "" : DARK.matches ? "light" : "dark");
    });
  }

  get moment() {
    return this.#pinned ?? this.log.end;
  }

  follow() {
    const report = (trouble) => {
      if (trouble !== this.trouble) this.redraw();
      this.trouble = trouble;
    };
    return this.source.follow((instalment) => this.#take(instalment), report);
  }

  choose(agent) {
    if (!agent) return;
    this.chosen = agent;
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
      Object.assign(byId("trouble"), { hidden: !this.trouble, textContent: this.trouble });
      drawSummary(this);
      this.#inspector.draw();
      this.#tree.draw();
      this.#timeline.draw(this.#tree.lanes);
      this.#slider.draw();
    });
  }

  #take(instalment) {
    const another = instalment.edition !== this.log.edition;
    if (another) [this.log, this.chosen, this.#pinned] = [new Log(instalment.edition), null, null];
    if (!this.log.take(instalment) && !another) return;
    this.chosen ??= this.log.order[0];
    this.#grown = true;
    this.redraw();
  }

  #setTheme(scheme) {
    document.documentElement.style.colorScheme = scheme;
    forgetColours();
    this.redraw();
  }

  #press(event) {
    // Some keyboard layouts need Alt, or Ctrl with Alt, to type a bracket.
    if (event.target === byId("filter") || event.metaKey || (event.ctrlKey && !event.altKey)) return;
    const own = this.chosen?.moments ?? [];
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
      f: () => this.#timeline.fit(this.chosen),
      0: () => this.#timeline.fit(null),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

const packed = byId("packed").textContent;
await new View(packed ? new Packed(packed) : new Server()).follow();
