// The Transcript tab: an agent's messages, answers and tool calls, up to a position in the log.

import { el, termList } from "./dom.js";
import { lastUpTo } from "./log.js";
import { badge, clock, count, agentLink } from "./words.js";

export const LINES_AT_ONCE = 200;
const COLLAPSE_CHARACTERS = 1200;
const TONES = {
  ok: "completed",
  allow: "completed",
  approved: "completed",
  error: "failed",
  refused: "failed",
  deny: "failed",
  denied: "failed",
  cancelled: "killed",
  unknown: "lost",
  ask: "awaiting-approval",
  changed: "awaiting-approval",
  open: "running",
};

/** Returns the last `limit` lines up to `position`, as the pairs that `patch` takes. */
export function transcriptPage({ log, details, position, limit }) {
  const end = lastUpTo(details.lines, position, (line) => line.position) + 1;
  const start = Math.max(0, end - limit);
  const lines = details.lines.slice(start, end).map(({ time, body }, index) => {
    const { stage, make } = BODIES[body.type](body, position, log);
    return [`${start + index} ${stage}`, () => make(el("time", {}, time && clock(time)))];
  });
  const earlier = () => el("button.earlier", {}, `Show earlier lines (${count(start)})`);
  if (start) lines.unshift([`earlier ${start}`, earlier]);
  return end ? lines : [["empty", () => el("p.note", {}, "The transcript is empty at this point.")]];
}

function textBlock(text, selector = "div.prose") {
  if (text.length <= COLLAPSE_CHARACTERS) return el(selector, {}, text);
  const more = el("summary", {}, `Show all ${count(text.length)} characters`);
  return el("div.long", {}, el(selector, {}, text), el("details", {}, more));
}

// There is one function for each type of line. It returns `make`, which creates the line's node, and `stage`,
// which describes the line's state at the position. The node is created again when `stage` changes.
const BODIES = {
  heard({ kind, sender, text, attachments, about, read, dropped }, position, log) {
    const reached = (at) => at !== null && at <= position;
    const stage = reached(read) ? null : reached(dropped) ? "discarded" : "unread";
    const tags = [about && badge(about), stage && badge(stage, "queued")];
    const make = (time) =>
      el(
        "article.heard",
        { "data-tone": kind === "notice" ? "notice" : "message" },
        el("div.byline", {}, el("span.kind", {}, kind), "from", agentLink(log, sender), tags, time),
        textBlock(text),
        attachments.map((each) => el("span.tag", {}, each)),
      );
    return { stage, make };
  },

  said: ({ text }) => ({ stage: null, make: () => el("article.said", {}, textBlock(text)) }),

  call({ name, arguments: given, child, rulings, result }, position, log) {
    const ruled = rulings.filter((ruling) => ruling.position <= position);
    const ended = result && result.position <= position ? result : null;
    const outcome = ended?.outcome ?? "open";
    const values = typeof given === "string" ? { arguments: given } : given;
    const shown = () => Object.fromEntries(Object.entries(values).map(([key, text]) => [key, textBlock(text, "pre")]));
    const preview = (Object.values(values)[0] ?? "").slice(0, 200);
    const ruling = ({ outcome, text }) => el("p.ruling", {}, badge(outcome, TONES[outcome]), text);
    const badges = () => [ended?.reused && badge("reused"), badge(outcome, TONES[outcome])];
    const make = () =>
      el(
        "article.call",
        {},
        el(
          "details",
          {},
          el("summary", {}, el("b", {}, name), el("span.gist", {}, preview), badges()),
          termList(shown()),
          ended?.text && textBlock(ended.text, "pre.result"),
        ),
        ruled.map(ruling),
        child && el("p.ruling", {}, "↳", agentLink(log, child)),
      );
    return { stage: [outcome, ruled.length, child], make };
  },

  cut({ title, facts }) {
    const shown = () => Object.fromEntries(Object.entries(facts).map(([term, text]) => [term, textBlock(text)]));
    const make = (time) => el("article.cut", { "data-tone": "branch" }, el("div.byline", {}, title, time), termList(shown()));
    return { stage: null, make };
  },

  remark({ title, text, agent, tone }, _, log) {
    const byline = (time) => el("div.byline", {}, title, agent && agentLink(log, agent), time);
    const make = (time) => el("article.remark", { "data-tone": tone ?? "muted" }, byline(time), text && textBlock(text));
    return { stage: null, make };
  },
};
