// The source of an exported page's data: gzipped lines, encoded in base64. Each line is a name, a space and
// JSON, as standalone.py writes them. The methods answer as those of `Server` do.

import { findIn, textsOf } from "./texts.js";

const EXCERPT_MARGIN = 60;

export class EmbeddedData {
  live = false;
  #base64;
  #batches = [];
  #teams = new Map();
  #detailsById = new Map();

  constructor(base64) {
    this.#base64 = base64;
  }

  async opening() {
    const binary = atob(this.#base64);
    const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    for (const line of (await new Response(unpacked).text()).split("\n").filter(Boolean)) {
      const space = line.indexOf(" ");
      const [name, json] = [line.slice(0, space), line.slice(space + 1)];
      if (name === "log") this.#batches.push(json);
      else if (name.startsWith("team:")) this.#teams.set(name.slice("team:".length), json);
      else this.#detailsById.set(name, json);
    }
    return { whole: true, root: null, streams: false };
  }

  /** Returns the next batch of the whole store's timeline. */
  async log() {
    return JSON.parse(this.#batches.shift());
  }

  async details(id) {
    if (!this.#detailsById.has(id)) throw new Error("This exported file has no details for this agent.");
    return JSON.parse(this.#detailsById.get(id));
  }

  async team(id) {
    if (!this.#teams.has(id)) throw new Error("This exported file has no team for this agent.");
    return JSON.parse(this.#teams.get(id));
  }

  /** Returns the newest events that have the text, with one hit for each event. */
  async search(text, limit) {
    const [hits, asStored] = [new Map(), JSON.stringify(text).slice(1, -1)];
    for (const [agent_id, json] of this.#detailsById) {
      if (!findIn(json, asStored)) continue;
      for (const [position, shown] of JSON.parse(json).lines.flatMap(textsOf)) {
        const match = !hits.has(position) && findIn(shown, text);
        if (match) hits.set(position, { agent_id, position, text: excerpt(shown, match) });
      }
    }
    return [...hits.values()].sort((a, b) => b.position - a.position).slice(0, limit);
  }
}

function excerpt(text, { start, end }) {
  const [from, to] = [Math.max(0, start - EXCERPT_MARGIN), end + EXCERPT_MARGIN];
  return `${from ? "…" : ""}${text.slice(from, to)}${to < text.length ? "…" : ""}`;
}
