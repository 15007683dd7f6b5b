// The Authority tab: an agent's ancestors, the rules that apply to it, and why it has or lacks each tool.

import { el, termList } from "./dom.js";
import { lastUpTo, lineageOf } from "./log.js";
import { badge, agentLink } from "./words.js";

const STARTERS = { model: "its parent's model", tool: "a tool of its parent", program: "the program" };

export function authorityPage({ log, agent, details, position }) {
  const index = lastUpTo(details.powers, position, ([from]) => from);
  const permissions = details.powers[index]?.[1];
  const lineage = lineageOf(agent).map((each) => el("li", {}, agentLink(log, each.id), el("span.tag", {}, each.latest.mode)));
  const unknown = agent.latest.imported ? "An imported log does not record tools or rules." : "Its rules cannot be read.";
  const make = () =>
    el(
      "div",
      {},
      el("h3", {}, "Lineage"),
      el("ol.lineage", {}, lineage),
      permissions ? permissionSections(permissions, details.started_by) : el("p.note", {}, unknown),
    );
  return [["authority", make, index]];
}

function permissionSections({ preset, model, mode, max_depth, definition, layers, capabilities, branch_rules }, startedBy) {
  const defined = definition && `${definition.name} (${[definition.source, definition.path].filter(Boolean).join(", ")})`;
  return [
    termList({
      "Started by": STARTERS[startedBy] ?? STARTERS.program,
      Model: model,
      Mode: mode,
      "Depth limit": max_depth,
      Definition: defined,
      Preset: el("code", {}, preset),
    }),
    el("h3", {}, "Rules (each set below must allow a call)"),
    ...layers.map(layerCard),
    branch_rules.length > 0 && el("div.layer", {}, el("b", {}, "the branch"), branch_rules.map((rule) => el("p", {}, rule))),
    el("h3", {}, "Tools"),
    el("ul.tools", {}, capabilities.map(capabilityLine)),
  ];
}

function layerCard({ source, mode, allow, ask, deny, tools, sandbox, allow_simple, read_only_commands }) {
  const rules = (list) => (list?.length ? list.map((rule) => el("code", {}, rule)) : null);
  const settings = termList({
    mode: mode === "bypassPermissions" && allow === null ? null : mode,
    allow: rules(allow),
    "allow if simple": rules(allow_simple),
    "read-only commands": read_only_commands ? "allowed" : null,
    ask: rules(ask),
    deny: rules(deny),
    only: tools && (rules(tools) ?? "no tools"),
    sandbox: sandbox ? "required" : null,
  });
  return el("div.layer", {}, el("b", {}, source), settings);
}

function capabilityLine({ name, kept, rule, stage, delegable }) {
  const passedOn = delegable && !kept && stage !== "backend" ? ", but its children may have it" : "";
  const verdict = kept ? badge("kept", "completed") : badge("removed", "failed");
  return el("li", {}, verdict, el("div", {}, el("code", {}, name), el("span", {}, rule, passedOn)));
}
