// The slider that selects a commit. The graph behind it shows how many agents were working at each commit.

import { byId } from "./dom.js";
import { clearCanvas, colour } from "./palette.js";
import { count, dayAndClock } from "./words.js";

const PLAY_SECONDS = 15;
const SLOWEST_COMMITS_A_SECOND = 5;

/** An imported commit has the time of another program's log, which says nothing about how recent this log is. */
function describeTime({ lastLiveTime }, commit, isAtEnd) {
  if (!commit?.time) return "";
  if (!commit.imported) return dayAndClock(commit.time);
  if (!isAtEnd) return `imported: ${dayAndClock(commit.time)}`;
  return lastLiveTime ? dayAndClock(lastLiveTime) : "imported";
}

export class Slider {
  #view;
  #timer = null;
  #input = byId("slider");

  constructor(view) {
    this.#view = view;
    this.#input.addEventListener("input", () => view.seek(this.#input.valueAsNumber, "slider"));
    byId("play").addEventListener("click", () => this.playOrPause());
    byId("latest").addEventListener("click", () => view.goToEnd());
  }

  playOrPause() {
    const view = this.#view;
    if (this.#timer) return this.pause();
    const from = view.moment === view.log.end ? 0 : view.moment;
    const rate = Math.max(SLOWEST_COMMITS_A_SECOND, view.log.end / PLAY_SECONDS);
    const began = performance.now();
    this.#timer = setInterval(() => {
      view.move(from + Math.floor(((performance.now() - began) / 1000) * rate), "play");
      if (view.moment === view.log.end) this.pause();
    }, 40);
    view.move(from, "play");
  }

  pause() {
    clearInterval(this.#timer);
    this.#timer = null;
    this.#view.redraw();
  }

  draw() {
    const { log, moment, source, isAtEnd, loader } = this.#view;
    const connectionError = loader.error;
    const commit = log.commits[moment];
    const position = `Position ${count(commit?.position ?? 0)}`;
    const time = describeTime(log, commit, isAtEnd);
    // A range with only one value would have its thumb at the left, although that value is the end.
    const [max, value] = log.end > 0 ? [log.end, moment] : [1, 1];
    Object.assign(this.#input, { max, value, ariaValueText: `${position}, ${time}` });
    byId("position").textContent = position;
    byId("time").textContent = time;
    byId("play").ariaPressed = this.#timer !== null;
    const latest = byId("latest");
    latest.textContent = !source.live ? "End" : connectionError ? "Offline" : "Live";
    latest.ariaPressed = isAtEnd;
    latest.dataset.tone = connectionError ? "failed" : source.live ? "completed" : "accent";
    this.#graph(log, moment);
  }

  #graph({ commits, crashes, branches, end }, moment) {
    const canvas = byId("load");
    const [context, width, height] = [clearCanvas(canvas), canvas.clientWidth, canvas.clientHeight];
    const x = (index) => (index / Math.max(1, end)) * width;
    const columns = new Uint32Array(Math.max(1, Math.min(commits.length, Math.floor(width / 4))));
    commits.forEach(({ working }, index) => {
      const column = Math.floor((index / commits.length) * columns.length);
      columns[column] = Math.max(columns[column], working);
    });
    const [most, each] = [Math.max(1, ...columns), width / columns.length];
    columns.forEach((working, column) => {
      const [tall, past] = [2 + (working / most) * (height - 8), column * each <= x(moment)];
      context.fillStyle = colour(past ? "accent" : "muted");
      context.globalAlpha = past ? 0.5 : 0.22;
      context.fillRect(column * each, height - tall, each - 1, tall);
    });
    context.fillStyle = colour("crashed");
    context.globalAlpha = 1;
    for (const crash of new Set(crashes)) context.fillRect(x(crash) - 1, 0, 2, height);
    context.fillStyle = colour("branch");
    for (const root of branches) {
      const at = x(root.cuts.at(-1).moment);
      const [left, right] = [at - 4 - context.measureText("cut").width, at + 4];
      context.fillRect(at - 1, 0, 2, height);
      context.fillText("cut", at > width / 2 ? left : right, 6);
    }
  }
}
