// The timeline beside the tree. This module handles zooming, panning and the pointer, and painting.js draws.

import { Axis } from "./axis.js";
import { byId, clamp, printable } from "./dom.js";
import { Painting, RULER_HEIGHT } from "./painting.js";
import { clearCanvas } from "./palette.js";
import { ROW_HEIGHT } from "./tree.js";

const MARGIN = 18;

export class Timeline {
  #view;
  #axis = new Axis([]);
  /** The places on the axis at the left and right edges, or null to show the whole log as it grows. */
  #window = null;
  /** The log, its tree and its number of times when the axis was made. */
  #measured = {};
  #hotspots = [];
  #dragged = 0;
  #canvas = byId("timeline");

  constructor(view) {
    this.#view = view;
    byId("board").style.setProperty("--ruler", `${RULER_HEIGHT}px`);
    byId("zoom-in").addEventListener("click", () => this.zoom(2));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.5));
    byId("fit").addEventListener("click", () => (this.#window ? this.fit(null) : this.fitSelected()));
    // Pointer events pass through the canvas to the rows, so that the rows can be scrolled and selected.
    const rows = byId("tree");
    rows.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    rows.addEventListener("pointerdown", () => (this.#dragged = 0));
    rows.addEventListener("pointermove", (event) => this.#onPointerMove(event));
    rows.addEventListener("pointerleave", () => (byId("tip").hidden = true));
    rows.addEventListener("click", (event) => {
      const moment = this.#hotspotAt(event)?.moment;
      if (moment !== undefined && this.#dragged < 4) view.seek(moment);
    });
  }

  draw(lanes) {
    this.#measure();
    byId("fit").textContent = this.#window ? "All" : "Fit";
    this.#hotspots = [];
    if (!lanes.size) return void clearCanvas(this.#canvas);
    const [left, right] = this.#edges;
    const scale = this.#pixels / (right - left);
    const below = new Map([...lanes].map(([agent, y]) => [agent, y + RULER_HEIGHT]));
    const x = (place) => MARGIN + (place - left) * scale;
    this.#hotspots = new Painting(this.#canvas, this.#view, this.#axis, below, x).paint(left, right).hotspots;
  }

  /**
   * Zooms by `factor` around `anchor`, which is a fraction of the width. The default anchor is the selected
   * moment, or the middle if that moment is out of view.
   */
  zoom(factor, anchor) {
    const [left, right] = this.#edges;
    const now = this.#axis.place(this.#view.log.commits[this.#view.moment]?.time);
    anchor ??= now >= left && now <= right ? (now - left) / (right - left) : 0.5;
    const span = Math.max(0.001, (right - left) / factor);
    this.#show(left + (right - left - span) * anchor, span);
  }

  pan(share) {
    const [left, right] = this.#edges;
    this.#show(left + (right - left) * share, right - left);
  }

  fitSelected() {
    this.fit(this.#view.log.agents.get(this.#view.place.agent));
  }

  /** Fits the view to the runs of an agent and its descendants. Without an agent, shows the whole log. */
  fit(agent) {
    let [left, right] = [Infinity, 0];
    for (const each of agent?.subtree() ?? []) {
      for (const { start, end } of each.runs) {
        const last = end ?? (each.latest.imported ? each.marks.at(-1) : null);
        left = Math.min(left, this.#axis.place(start.time));
        right = Math.max(right, this.#axis.place(last?.time ?? Infinity));
      }
    }
    this.#show(left, left > right ? Infinity : Math.max(0.001, right - left));
  }

  #measure() {
    const { log, rootId } = this.#view.loader;
    if (rootId !== this.#measured.rootId) this.#window = null;
    if (log !== this.#measured.log || log.times.length !== this.#measured.times) this.#axis = new Axis(log.times);
    this.#measured = { log, rootId, times: log.times.length };
  }

  get #edges() {
    return this.#window ?? [0, this.#axis.length];
  }

  get #pixels() {
    return Math.max(1, this.#canvas.clientWidth - 2 * MARGIN);
  }

  #show(left, span) {
    const start = clamp(left, 0, this.#axis.length - span);
    this.#window = span < this.#axis.length ? [start, start + span] : null;
    this.#view.redraw();
  }

  #local({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #hotspotAt(event) {
    const [x, y] = this.#local(event);
    const under = (hotspot) => x >= Math.max(0, hotspot.left) && x <= hotspot.right && Math.abs(y - hotspot.y) < ROW_HEIGHT / 2;
    return this.#hotspots.findLast(under);
  }

  #onWheel(event) {
    const anchor = clamp((this.#local(event)[0] - MARGIN) / this.#pixels, 0, 1);
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 100), anchor);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.#pixels);
    else return;
    event.preventDefault();
  }

  #onPointerMove(event) {
    if (event.buttons === 1) {
      this.#dragged += Math.abs(event.movementX);
      this.pan(-event.movementX / this.#pixels);
    }
    const [tip, hotspot] = [byId("tip"), event.buttons ? null : this.#hotspotAt(event)];
    tip.hidden = !hotspot;
    if (!hotspot) return;
    tip.textContent = printable(hotspot.tooltip);
    tip.style.left = `${clamp(event.clientX - tip.offsetWidth / 2, 4, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${event.clientY + 18}px`;
  }
}
