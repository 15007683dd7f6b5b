// Formats numbers, times, states and agents' names for display.

import { el } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const SECONDS = new Intl.DateTimeFormat("en", CLOCK);
const MILLISECONDS = new Intl.DateTimeFormat("en", { ...CLOCK, fractionalSecondDigits: 3 });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric" });
const MINUTE = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const STATE_NAMES = { "awaiting-approval": "needs approval", "awaiting-answer": "needs an answer" };

export const count = (number) => WHOLE.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const compactCount = (number) => COMPACT.format(number);
export const clock = (time, exact) => (exact ? MILLISECONDS : SECONDS).format(time * 1000);
export const day = (time) => DAY.format(time * 1000);
export const dayAndMinute = (time) => MINUTE.format(time * 1000);
export const dayAndClock = (time, exact) => `${day(time)}, ${clock(time, exact)}`;

/** Returns the day and the minute, or for a time in another year, the day and the year. */
export function briefTime(time) {
  return new Date(time * 1000).getFullYear() === new Date().getFullYear() ? dayAndMinute(time) : day(time);
}

/** Creates a time of day. It has its date too, unless that is the date of `usualTime`. */
export function timeTag(time, usualTime) {
  if (!time) return null;
  const attributes = { datetime: new Date(time * 1000).toISOString(), title: dayAndClock(time, true) };
  return el("time", attributes, day(time) === day(usualTime || time) ? clock(time) : dayAndClock(time));
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

/**
 * Formats the cost in a total from `Log.spending`. If some agents have no price, the cost is a lower bound.
 */
export function money({ cost, unpriced }) {
  if (unpriced && !cost) return "unpriced";
  return `${unpriced ? "≥ " : ""}$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`;
}

/** Returns what an agent is doing, or else how its last run ended. */
export function stateOf(row) {
  if (!row) return "not yet";
  if (row.damaged) return "unreadable";
  return row.activity === "ready" || row.activity === "done" ? (row.status ?? row.activity) : row.activity;
}

/** Returns the state in the words that the page shows. */
export const stateName = (row) => STATE_NAMES[stateOf(row)] ?? stateOf(row);

export const nameOf = (agent) => agent.latest.label || agent.id.slice(0, 8);

/**
 * Creates a button that selects the agent. A sender that is not an agent, such as the operator, is plain
 * text.
 */
export function agentLink(log, id) {
  const agent = log.agents.get(id);
  return agent ? el("button.link", { "data-agent": id }, nameOf(agent)) : el("b", {}, id);
}

export const badge = (text, tone = text) => el("span.badge", { "data-tone": tone }, text);
