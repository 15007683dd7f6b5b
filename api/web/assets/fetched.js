// Keeps the answers to one kind of request for the agents that were looked at last, and renews them as needed.

const KEPT_ANSWERS = 10;
const RETRY_MILLISECONDS = 2000;

export class Fetched {
  #request;
  #onChange;
  /** Each agent's latest answer, by its id: `{version}`, with a `value`, an `error` or both. */
  #answers = new Map();
  #isFetching = false;

  constructor(request, onChange) {
    this.#request = request;
    this.#onChange = onChange;
  }

  /** Returns the latest answer for the agent `id`, and asks for a new one unless it is of this `version`. */
  get(id, version) {
    const answer = this.#answers.get(id) ?? {};
    if (answer.version !== version) this.#fetch(id, version, answer.value);
    return answer;
  }

  /** Only one request runs at a time, so holding down an arrow key does not send one for every agent. */
  async #fetch(id, version, earlierValue) {
    if (this.#isFetching) return;
    this.#isFetching = true;
    const answer = { version, value: earlierValue };
    try {
      answer.value = await this.#request(id);
    } catch (error) {
      answer.error = error.message;
      setTimeout(() => {
        answer.version = null;
        this.#onChange();
      }, RETRY_MILLISECONDS);
    }
    keepLatest(this.#answers, id, answer, KEPT_ANSWERS);
    this.#isFetching = false;
    this.#onChange();
  }
}

/** Sets a key of a map that holds only the `most` keys that were set last. */
export function keepLatest(map, key, value, most) {
  map.delete(key);
  map.set(key, value);
  if (map.size > most) map.delete(map.keys().next().value);
}
