// Polls the text that the selected agent's model is streaming, if the store carries such text.

import { sleep } from "./loader.js";

const STREAM_MILLISECONDS = 150;
// While the agent is not calling its model, a request now and then keeps the server listening to the tree.
const IDLE_MILLISECONDS = 1000;

export class Streaming {
  #view;
  #isCalling = false;
  /** The latest `StreamedText` of streamed_text.py. */
  #heard = null;

  constructor(view) {
    this.#view = view;
  }

  /** Returns what has been streamed for the agent's `request`, as `{text, mayLackStart}`, or null. */
  draftOf(agent, request) {
    this.#isCalling = Boolean(request);
    const { draft, heard_from } = this.#heard ?? {};
    const isOfRequest = request && draft?.agent_id === agent.id && draft.step === request.step && draft.attempt === request.attempt;
    return isOfRequest ? { text: draft.text, mayLackStart: heard_from === null || request.position <= heard_from } : null;
  }

  async follow() {
    const { loader, source } = this.#view;
    for (let [askedAbout, askedAt] = [null, 0]; ; await sleep(STREAM_MILLISECONDS)) {
      const agent = this.#view.selected;
      if (!agent || (!this.#isCalling && agent.id === askedAbout && performance.now() - askedAt < IDLE_MILLISECONDS)) continue;
      [askedAbout, askedAt] = [agent.id, performance.now()];
      const heard = await loader.attempt("text", source.streamedText(agent.root.id, agent.id));
      if (JSON.stringify(heard) !== JSON.stringify(this.#heard)) this.#view.redraw();
      this.#heard = heard;
    }
  }
}
