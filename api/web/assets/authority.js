// The Authority tab: an agent's ancestors, the rules that apply to it, and why it has or lacks each tool.

import { el, facts } from "./dom.js";
import { lastUpTo } from "./log.js";
import { badge, mention } from "./words.js";

export function authorityPage({ log, agent, dossier, position }) {
  const index = lastUpTo(dossier.powers, position, ([from]) => from);
  const powers = dossier.powers[index]?.[1];
  const lineage = agent.lineage.map((each) => el("li", {}, mention(log, each.id), el("span.tag", {}, each.latest.mode)));
  const unknown = agent.latest.imported ? "An imported log does not record tools or rules." : "Its rules cannot be read.";
  const make = () =>
    el(
      "div",
      {},
      el("h3", {}, "Lineage"),
      el("ol.lineage", {}, lineage),
      powers ? granted(powers, dossier.started_by) : el("p.note", {}, unknown),
    );
  return [[index, make]];
}

function granted({ preset, model, mode, max_depth, definition, layers, capabilities }, startedBy) {
  const defined = definition && `${definition.name} (${[definition.source, definition.path].filter(Boolean).join(", ")})`;
  return [
    facts({
      "Started by": startedBy === "model" ? "its parent's model" : "the program",
      Model: model,
      Mode: mode,
      "Depth limit": max_depth,
      Definition: defined,
      Preset: el("code", {}, preset),
    }),
    el("h3", {}, "Rules (each set below must allow a call)"),
    ...layers.map(layerCard),
    el("h3", {}, "Tools"),
    el("ul.tools", {}, capabilities.map(capabilityLine)),
  ];
}

function layerCard({ source, mode, allow, ask, deny, tools, sandbox }) {
  const rules = (list) => (list?.length ? list.map((rule) => el("code", {}, rule)) : null);
  const says = facts({
    mode: mode === "bypassPermissions" && allow === null ? null : mode,
    allow: rules(allow),
    ask: rules(ask),
    deny: rules(deny),
    only: tools && (rules(tools) ?? "no tools"),
    sandbox: sandbox ? "required" : null,
  });
  return el("div.layer", {}, el("b", {}, source), says);
}

function capabilityLine({ name, kept, rule, stage, delegable }) {
  const passedOn = delegable && !kept && stage !== "backend" ? ", but its children may have it" : "";
  const verdict = kept ? badge("kept", "completed") : badge("removed", "failed");
  return el("li", {}, verdict, el("div", {}, el("code", {}, name), el("span", {}, rule, passedOn)));
}
