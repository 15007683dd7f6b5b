// The two sources of the page's data: the server that sent the page, or data embedded in an exported page.

const POLL_MILLISECONDS = 500;

export class Server {
  live = true;
  #token = new URLSearchParams(location.search).get("token");

  /**
   * Polls the server forever, and passes each batch of commits to `onBatch`. `onError` receives the error
   * message after a failed request, and null after a successful request.
   */
  async follow(onBatch, onError) {
    let [edition, start] = ["", 0];
    for (;;) {
      const batch = await this.#get("log", { edition, start }).catch((error) => onError(error.message));
      if (batch) {
        [edition, start] = [batch.edition, batch.start + batch.commits.length];
        onError(null);
        onBatch(batch);
      }
      if (!batch?.more) await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  }

  details(id) {
    return this.#get(`agents/${encodeURIComponent(id)}`);
  }

  async #get(path, query) {
    const response = await fetch(`${path}?${new URLSearchParams({ ...query, token: this.#token })}`).catch(() => {
      throw new Error("`retinue ui` does not answer. The page shows the last data that it received.");
    });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
}

/** The data in an exported page: gzipped lines, encoded in base64. Each line is a name, a space and JSON. */
export class EmbeddedData {
  live = false;
  #base64;
  #detailsById = new Map();

  constructor(base64) {
    this.#base64 = base64;
  }

  async follow(onBatch) {
    const binary = atob(this.#base64);
    const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    for (const line of (await new Response(unpacked).text()).split("\n")) {
      const space = line.indexOf(" ");
      const [name, json] = [line.slice(0, space), line.slice(space + 1)];
      if (name === "log") onBatch(JSON.parse(json));
      else this.#detailsById.set(name, json);
    }
  }

  async details(id) {
    if (!this.#detailsById.has(id)) throw new Error("This exported file has no details for this agent.");
    return JSON.parse(this.#detailsById.get(id));
  }
}
