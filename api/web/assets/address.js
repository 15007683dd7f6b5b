// The page's address, which names what the reader looks at, and the browser's history of such addresses.
// Everything is in the fragment, so none of it is sent to a server.
//
// A "place" is `{agent, position, tab, find}`. `position` is null at the end of the log. `find` is the text
// of a search whose hit is at that position, or null.

export const TABS = ["transcript", "authority", "cost", "team"];
// Browsers refuse to rewrite the address much more often than this.
const REWRITE_MILLISECONDS = 350;

const fragment = () => new URLSearchParams(location.hash.slice(1));

export const token = () => fragment().get("token");

/** The address that `retinue ui` prints has the token in its query, where a link must not keep it. */
function moveTokenToFragment() {
  const [printed, known] = [new URLSearchParams(location.search).get("token"), fragment()];
  if (printed === null || location.protocol === "file:") return;
  known.set("token", printed);
  history.replaceState(null, "", `view#${known}`);
}

export class Address {
  #gesture = null;
  #unwritten = null;
  #timer = null;

  /** `onChange` receives the place after the reader has gone back or forward, or has edited the address. */
  constructor(onChange) {
    moveTokenToFragment();
    addEventListener("popstate", () => {
      this.#gesture = this.#unwritten = null;
      onChange(this.read());
    });
  }

  read() {
    const given = fragment();
    return {
      agent: given.get("agent") || null,
      position: /^\d+$/.test(given.get("position")) ? Number(given.get("position")) : null,
      tab: TABS.includes(given.get("tab")) ? given.get("tab") : TABS[0],
      find: given.get("find") || null,
    };
  }

  /**
   * Adds a place to the history. Consecutive places with the same `gesture`, such as a drag of the slider,
   * share one entry, so that Back undoes the whole gesture.
   */
  visit(place, gesture = null) {
    if (gesture && gesture === this.#gesture) return this.correct(place);
    this.#flush();
    const hash = this.#hashOf(place);
    if (hash === location.hash) return;
    this.#gesture = gesture;
    history.pushState(null, "", hash);
  }

  /** Changes the current entry of the history. */
  correct(place) {
    this.#unwritten = place;
    if (this.#timer) return;
    this.#flush();
    this.#timer = setTimeout(() => {
      this.#timer = null;
      if (this.#unwritten) this.correct(this.#unwritten);
    }, REWRITE_MILLISECONDS);
  }

  #flush() {
    if (this.#unwritten) history.replaceState(null, "", this.#hashOf(this.#unwritten));
    this.#unwritten = null;
  }

  #hashOf(place) {
    const known = Object.entries({ ...place, token: token() }).filter(([, value]) => value !== null);
    return `#${new URLSearchParams(known)}`;
  }
}
