// The Team tab: the roster, the task board and the unread messages of a tree's team, at a position in the log.

import { el, note } from "./dom.js";
import { agentLink, badge } from "./words.js";

const TEAM_TONES = {
  working: "running",
  in_progress: "running",
  "awaiting-plan-approval": "awaiting-approval",
  "asked-to-shut-down": "queued",
  stopped: "killed",
  damaged: "failed",
};
const UNREAD_SHOWN = 100;

/** `history` is a `TeamHistory` of team_history.py. */
export function teamPage({ log, agent, history, position }) {
  const { team, names, states, tasks, unread } = teamAt(history.changes, position);
  if (!team.size) return [note("At this point in the log, this tree has no team.")];
  const members = new Set([agent.root.id, ...names.keys()]);
  const mail = [...unread].filter(([, { to }]) => members.has(to));
  const closed = team.get("state") === "closed";
  const title = () => el("p", {}, "Team of ", agentLink(log, agent.root.id), closed && " (closed)");
  const item = (key, value, make) => [key, make, JSON.stringify(value)];
  const section = (name, items, empty) => [[name, () => el("h3", {}, name)], ...(items.length ? items : [note(empty)])];
  const roster = [...names.keys()].map((id) => item(id, states.get(id), () => teammateLine(log, id, states.get(id))));
  const board = [...tasks.values()].map((task) => item(`task ${task.id}`, task, () => taskCard(task)));
  const inbox = mail.slice(0, UNREAD_SHOWN).map(([id, message]) => [id, () => mailCard(log, message)]);
  if (mail.length > UNREAD_SHOWN) inbox.push(note(`Only the oldest ${UNREAD_SHOWN} unread messages are shown.`));
  return [
    item("title", closed, title),
    ...section("Roster", roster, "The team has no teammates."),
    ...section("Board", board, "The board has no tasks."),
    ...section("Unread", inbox, "No member has unread messages."),
  ];
}

/** Applies the changes up to a position, and returns a map for each part of the team. */
function teamAt(changes, position) {
  const parts = { team: new Map(), names: new Map(), states: new Map(), tasks: new Map(), unread: new Map() };
  for (const { position: at, part, key, value } of changes) {
    if (at > position) break;
    if (part === "team" && value === "open") [parts.names, parts.tasks] = [new Map(), new Map()];
    if (value === null) parts[part].delete(key);
    else parts[part].set(key, value);
  }
  return parts;
}

function teammateLine(log, id, member) {
  const state = member?.state ?? "damaged";
  return el(
    "div.teammate",
    {},
    agentLink(log, id),
    badge(state, TEAM_TONES[state]),
    member?.planning && badge("planning", "queued"),
    member?.open_requests.map((request) => el("code", { title: "An open request" }, request)),
  );
}

function taskCard({ id, subject, description, status, owner, revision, waits_for, result }) {
  const about = [owner ? `owner ${owner}` : "no owner", `revision ${revision}`, waits_for.length && `waits for ${waits_for.join(", ")}`];
  return el(
    "article.task",
    {},
    el("div.subject", {}, el("span.number", {}, id), el("b", {}, subject), badge(status, TEAM_TONES[status])),
    el("p.byline", {}, about.filter(Boolean).join(" · ")),
    description && el("div.prose", {}, description),
    result && el("div.prose", {}, el("span.number", {}, "Result: "), result),
  );
}

function mailCard(log, { to, sender, type, text }) {
  const byline = el("div.byline", {}, "To", agentLink(log, to), "from", agentLink(log, sender), badge(type, "message"));
  return el("article.heard", { "data-tone": "message" }, byline, el("div.prose", {}, text));
}
