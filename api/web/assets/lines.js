// Creates the nodes for the lines of a transcript, which transcript_lines.py defines.

import { el, termList } from "./dom.js";
import { argumentsOf } from "./texts.js";
import { agentLink, badge, count, timeTag } from "./words.js";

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

/**
 * Returns a line as an item for `patch`, as it was at `context.position`. The first line has its date unless
 * that is today, and the other lines have theirs where it differs from the first line's.
 */
export function transcriptLine({ id, time, body }, context, isHit) {
  const { stage, make } = BODIES[body.type](body, context);
  const create = () => {
    const node = make(timeTag(time, id === context.firstId ? Date.now() / 1000 : context.firstTime));
    node.classList.toggle("hit", isHit);
    return node;
  };
  return [id, create, JSON.stringify([stage, isHit])];
}

/** Returns the text that a model is streaming, as an item for `patch`. */
export function draftLine({ text, mayLackStart }) {
  const warning = mayLackStart && "Its beginning may be missing.";
  const byline = () => el("div.byline", {}, badge("streaming", "running"), warning);
  return ["draft", () => el("article.draft", {}, byline(), el("div.prose", {}, text)), text];
}

function textBlock(text, selector = "div.prose") {
  if (text.length <= COLLAPSE_CHARACTERS) return el(selector, {}, text);
  const more = el("summary", {}, `Show all ${count(text.length)} characters`);
  return el("div.long", {}, el(selector, {}, text), el("details", {}, more));
}

const textBlocks = (texts, selector) =>
  termList(Object.fromEntries(Object.entries(texts).map(([term, text]) => [term, textBlock(text, selector)])));

// There is one function for each type of line. It returns `make`, which creates the line's node, and `stage`,
// which describes the line's state at the position. The node is updated when `stage` changes.
const BODIES = {
  heard({ kind, sender, text, attachments, about, read, dropped }, { position, log }) {
    const reached = (at) => at !== null && at <= position;
    const stage = reached(read) ? null : reached(dropped) ? "discarded" : "unread";
    const tags = () => [about && badge(about), stage && badge(stage, "queued")];
    const make = (time) =>
      el(
        "article.heard",
        { "data-tone": kind === "notice" ? "notice" : "message" },
        el("div.byline", {}, el("span.kind", {}, kind), "from", agentLink(log, sender), tags(), time),
        textBlock(text),
        attachments.map((each) => el("span.tag", {}, each)),
      );
    return { stage, make };
  },

  said: ({ text }) => ({ stage: null, make: () => el("article.said", {}, textBlock(text)) }),

  call(call, { position, log, firstTime }) {
    const reached = (step) => step && step.position <= position;
    const [rulings, starts] = [call.rulings.filter(reached), call.starts.filter(reached)];
    const ended = reached(call.result) ? call.result : null;
    const outcome = ended?.outcome ?? (call.continued_at && call.continued_at <= position ? "continued below" : "open");
    const make = (time) => {
      const values = argumentsOf(call);
      const gist = el("span.gist", {}, (Object.values(values)[0] ?? "").slice(0, 200));
      const badges = [ended?.reused && badge("reused"), badge(outcome, TONES[outcome])];
      const name = [el("b", {}, call.name), call.is_continuation && el("span.tag", {}, "continued")];
      // When a call started and ended is shown outside it only if the call had to wait.
      const hasWaited = call.is_continuation || rulings.some((step) => step.outcome === "ask");
      const outside = hasWaited ? callSteps(rulings, starts, ended, firstTime) : callSteps(rulings, [], null, firstTime);
      const inside = hasWaited ? [] : callSteps([], starts, ended, firstTime);
      return el(
        "article.call",
        {},
        el(
          "details",
          {},
          el("summary", {}, name, gist, badges, time),
          textBlocks(values, "pre"),
          ended?.text && textBlock(ended.text, "pre.result"),
          inside.length > 0 && el("div.steps", {}, inside),
        ),
        el("div.steps", {}, outside),
        call.child && el("p.ruling", {}, "↳", agentLink(log, call.child)),
      );
    };
    return { stage: [outcome, rulings.length, starts.length, call.child, log.agents.has(call.child)], make };
  },

  cut({ title, facts }) {
    const make = (time) => el("article.cut", { "data-tone": "branch" }, el("div.byline", {}, title, time), textBlocks(facts));
    return { stage: null, make };
  },

  remark({ title, text, agent, tone }, { log }) {
    const byline = (time) => el("div.byline", {}, title, agent && agentLink(log, agent), time);
    const make = (time) => el("article.remark", { "data-tone": tone ?? "muted" }, byline(time), text && textBlock(text));
    return { stage: null, make };
  },
};

/** Creates a line with a time for each decision about a call, each start and the end, in their order. */
function callSteps(rulings, starts, ended, firstTime) {
  const steps = [
    ...rulings.map((step) => [step, badge(step.outcome, TONES[step.outcome]), step.text]),
    ...starts.map((step) => [step, null, "started"]),
    ...(ended?.time ? [[ended, null, "ended"]] : []),
  ];
  steps.sort(([a], [b]) => a.position - b.position);
  return steps.map(([step, mark, text]) => el("p.ruling", {}, mark, el("span", {}, text), timeTag(step.time, firstTime)));
}
