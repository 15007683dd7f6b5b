// Draws one frame of the timeline, for the rows in view. Everything after the selected moment is drawn
// faintly.

import { clearCanvas, colour } from "./palette.js";
import { ROW_HEIGHT } from "./tree.js";
import { clock, dayAndMinute, duration, nameOf, stateOf } from "./words.js";

export const RULER_HEIGHT = 28;
const BAR = 12;
const FAINT = 0.2;

const SHAPES = {
  dot: (context, x, y) => context.arc(x, y, 3.5, 0, 2 * Math.PI),
  diamond: (context, x, y) => polygon(context, [x, y - 5], [x + 5, y], [x, y + 5], [x - 5, y]),
  triangle: (context, x, y) => polygon(context, [x, y - 5], [x + 5, y + 4], [x - 5, y + 4]),
  square: (context, x, y) => context.rect(x - 3, y + BAR / 2 + 1, 6, 6),
  arrow: (context, x, y) => polygon(context, [x - 3, y - BAR - 3], [x + 6, y - BAR + 1], [x - 3, y - BAR + 5]),
};
const MESSAGE = { shape: "dot", tone: "message", tooltip: "Message" };
const MARK_STYLES = {
  prompt: { ...MESSAGE, tooltip: "Prompt" },
  report: { ...MESSAGE, tooltip: "Report" },
  notice: { shape: "diamond", tone: "notice", tooltip: "Notice" },
  result: { shape: "diamond", tone: "notice", tooltip: "Result" },
  approval: { shape: "triangle", tone: "awaiting-approval", tooltip: "Asked for approval" },
  question: { shape: "triangle", tone: "awaiting-answer", tooltip: "Asked a question" },
  answer: { ...MESSAGE, tooltip: "Answer" },
  signal: { ...MESSAGE, tooltip: "Signal" },
  fault: { shape: "triangle", tone: "failed", tooltip: "A model call failed" },
  reused: { shape: "square", tone: "reused", tooltip: "Reused from the source" },
  // The detail of these two marks is a reason, and not a sender.
  left: { shape: "arrow", tone: "branch", tooltip: "Left the source", joiner: ": " },
  skipped: { shape: "triangle", tone: "branch", tooltip: "Skipped inputs of the source", joiner: ": " },
};

function polygon(context, ...corners) {
  for (const corner of corners) context.lineTo(...corner);
  context.closePath();
}

export class Painting {
  /**
   * The areas that respond to the pointer, as `{left, right, y, moment, tooltip}`. The topmost area is last.
   */
  hotspots = [];

  /**
   * `lanes` maps each agent in view to the y coordinate of the middle of its row. `x` converts a place on the
   * axis to an x coordinate.
   */
  constructor(canvas, view, axis, lanes, x) {
    Object.assign(this, { axis, lanes, x, log: view.log, moment: view.moment, selected: view.selected });
    this.context = clearCanvas(canvas);
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    this.now = this.#at(this.log.commits[this.moment]?.time);
  }

  paint(left, right) {
    this.#silences();
    this.#ruler(left, right);
    this.context.beginPath();
    this.context.rect(0, RULER_HEIGHT, this.width, this.height);
    this.context.clip();
    const marks = [...this.lanes].map(([agent, y]) => [agent, y, this.#distinct(agent.marks)]);
    for (const [agent, y, shown] of marks) for (const mark of shown) this.#link(agent, y, mark);
    for (const [agent, y] of this.lanes) agent.runs.forEach((_, index) => this.#run(agent, y, index));
    for (const [agent, y] of this.lanes) if (agent.root.cuts.length) this.#cut(y, agent.root.cuts.at(-1));
    for (const [, y, shown] of marks) {
      for (const mark of shown) if (mark.kind === "step") this.#stepDivider(y, this.#at(mark.time));
      for (const mark of shown) if (mark.kind !== "step") this.#mark(y, mark);
    }
    if (this.moment < this.log.end) this.#line("accent", 1, 1.5, [this.now, 0], [this.now, this.height]);
    return this;
  }

  #at(time) {
    return this.x(this.axis.place(time));
  }

  #startPath(tone, alpha = 1) {
    this.context.fillStyle = this.context.strokeStyle = colour(tone);
    this.context.globalAlpha = alpha;
    this.context.beginPath();
  }

  #line(tone, alpha, width, from, to) {
    this.#startPath(tone, alpha);
    this.context.lineWidth = width;
    this.context.moveTo(...from);
    this.context.lineTo(...to);
    this.context.stroke();
  }

  #opacity(mark) {
    return mark.moment <= this.moment ? 1 : FAINT;
  }

  #silences() {
    const { segments, silenceWidth } = this.axis;
    for (let index = 1; index < segments.length; index++) {
      const { at, from } = segments[index];
      const [left, right] = [this.x(at - silenceWidth), this.x(at)];
      if (right < 0 || left > this.width || right - left < 2) continue;
      this.#startPath("muted", 0.09);
      this.context.fillRect(left, RULER_HEIGHT, right - left, this.height);
      const tooltip = `${duration(from - segments[index - 1].to)} with no events`;
      for (const y of this.lanes.values()) this.hotspots.push({ left, right, y, tooltip });
    }
  }

  #ruler(left, right) {
    for (const { place, time, exact, dated } of this.axis.ticks(left, right, ((right - left) * 90) / this.width)) {
      const x = Math.round(this.x(place)) + 0.5;
      this.#line("muted", 0.14, 1, [x, 8], [x, this.height]);
      this.#startPath("muted");
      const label = dated ? dayAndMinute(time) : clock(time, exact);
      if (x + 5 + this.context.measureText(label).width < this.width) this.context.fillText(label, x + 5, RULER_HEIGHT / 2);
    }
  }

  /** Returns the marks in view. Of the marks of one kind within a few pixels, only the first is kept. */
  #distinct(marks) {
    const found = new Map();
    for (const mark of marks) {
      const x = this.#at(mark.time);
      const key = `${mark.kind} ${Math.round(x / 4)}`;
      if (x > -6 && x < this.width + 6 && !found.has(key)) found.set(key, mark);
    }
    return [...found.values()];
  }

  #link(agent, y, mark) {
    const sender = this.log.agents.get(mark.detail);
    if (!this.lanes.has(sender)) return;
    const x = this.#at(mark.time);
    const alpha = this.#opacity(mark) * (agent === this.selected || sender === this.selected ? 0.9 : 0.3);
    this.#line((MARK_STYLES[mark.kind] ?? MESSAGE).tone, alpha, 1, [x, this.lanes.get(sender)], [x, y]);
  }

  #run(agent, y, index) {
    const { start, end } = agent.runs[index];
    const next = agent.runs[index + 1];
    // Such a run will never get an end mark, so its bar stops at the last time that is known for it.
    const cutOff = next || agent.latest.imported || agent.latest.damaged;
    const until = end?.time ?? (cutOff ? (next?.start ?? agent.marks.at(-1) ?? start).time : Infinity);
    const left = this.#at(start.time);
    const right = Math.max(left + 3, until === Infinity ? this.x(this.axis.length) + 10 : this.#at(until));
    const ended = end && end.moment <= this.moment;
    const state = ended ? end.detail : stateOf(this.log.row(agent, this.moment));
    const abandoned = end?.detail === "crashed" || end?.detail === "suspended";
    const cutShort = abandoned || end?.detail === "restarted";

    if (start.moment > this.moment) this.#bar("muted", FAINT, left, right, y);
    else if (ended || this.moment === this.log.end) this.#bar(cutShort ? "cut-short" : state, 1, left, right, y);
    else {
      this.#bar("muted", FAINT, left, right, y);
      this.#bar(state, 1, left, Math.max(left + 3, Math.min(right, this.now)), y);
    }
    const tooltip = end ? `Run ${end.detail} after ${duration(Math.max(0, until - start.time))}` : "This run has not ended";
    this.hotspots.push({ left, right, y, tooltip });
    if (abandoned && next) this.#outage(end, right, this.#at(next.start.time), y);
  }

  #bar(tone, alpha, left, right, y) {
    if (right < 0 || left > this.width) return;
    const [from, to] = [Math.max(left, -BAR), Math.min(right, this.width + BAR)];
    this.#startPath(tone, alpha * 0.8);
    this.context.roundRect(from, y - BAR / 2, to - from, BAR, 4);
    this.context.fill();
  }

  #outage(end, left, right, y) {
    const [tone, alpha] = [end.detail === "crashed" ? "crashed" : "stranded", this.#opacity(end)];
    this.context.setLineDash([3, 3]);
    this.#line(tone, alpha, 1.5, [Math.max(left, 0), y], [Math.min(right, this.width), y]);
    this.context.setLineDash([]);
    if (tone === "crashed") {
      for (const [strokeTone, width] of [["panel", 5.5], [tone, 2.5]]) {
        for (const slant of [-5, 5]) this.#line(strokeTone, alpha, width, [left - 5, y - slant], [left + 5, y + slant]);
      }
    }
    const tooltip = `Its engine ${tone === "crashed" ? "crashed" : "closed"}, and another resumed the run`;
    this.hotspots.push({ left: left - 6, right, y, moment: end.moment, tooltip });
  }

  /** Draws the part of a branch's cut that crosses one row. */
  #cut(y, mark) {
    const x = this.#at(mark.time);
    this.context.setLineDash([4, 2]);
    this.#line("branch", 1, 2, [x, y - ROW_HEIGHT / 2], [x, y + ROW_HEIGHT / 2]);
    this.context.setLineDash([]);
    const tooltip = "The cut: everything before it is copied from the source";
    this.hotspots.push({ left: x - 4, right: x + 4, y, moment: mark.moment, tooltip });
  }

  #stepDivider(y, x) {
    this.#line("panel", 0.75, 1, [x, y - BAR / 2], [x, y + BAR / 2]);
  }

  #mark(y, mark) {
    const x = this.#at(mark.time);
    const { shape, tone, tooltip, joiner = " from " } = MARK_STYLES[mark.kind] ?? MESSAGE;
    this.#startPath(tone, this.#opacity(mark));
    SHAPES[shape](this.context, x, y);
    this.context.strokeStyle = colour("panel");
    this.context.lineWidth = 3;
    this.context.stroke();
    this.context.fill();
    const sender = this.log.agents.get(mark.detail);
    const from = mark.detail ? `${joiner}${sender ? nameOf(sender) : mark.detail}` : "";
    this.hotspots.push({ left: x - 6, right: x + 6, y, moment: mark.moment, tooltip: `${tooltip}${from}, ${clock(mark.time)}` });
  }
}
