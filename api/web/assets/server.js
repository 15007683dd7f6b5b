// The source of a served page's data. Each method asks one of the routes in routes.py.

import { token } from "./address.js";

export class Server {
  live = true;

  opening(agent) {
    return this.#get("opening", { agent: agent ?? "" });
  }

  log(root, edition, start) {
    return this.#get("log", { root: root ?? "", edition, start });
  }

  agents(cursor) {
    return this.#get("agents", { cursor });
  }

  details(id) {
    return this.#get(`agents/${encodeURIComponent(id)}`);
  }

  team(id) {
    return this.#get(`teams/${encodeURIComponent(id)}`);
  }

  search(text, limit) {
    return this.#get("search", { text, limit });
  }

  streamedText(root, agent) {
    return this.#get(`text/${encodeURIComponent(root)}/${encodeURIComponent(agent)}`);
  }

  /** Returns the JSON of an answer. The error for any other answer has the HTTP `status`. */
  async #get(path, query = {}) {
    const headers = { Authorization: `Bearer ${encodeURIComponent(token() ?? "")}` };
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers }).catch(() => {
      throw new Error("`retinue ui` does not answer. The page shows the last data that it received.");
    });
    if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
    return response.json();
  }
}
