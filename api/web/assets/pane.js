// The content of one tab for one agent, with the reader's place in it. A pane keeps its nodes while another
// pane is shown, so the calls that the reader has opened are still open on the way back.

import { el, patch } from "./dom.js";
import { lastUpTo } from "./log.js";

// The page counts as scrolled to its end within this many pixels.
const END_SLACK = 4;

export class Pane {
  node = el("div.pane", {});
  #page;
  #canFollow;
  #isFollowing;
  /** The node at the top of the view, and how far the view is scrolled past its top. */
  #anchor = null;
  /** Where this pane last left the scroll bar, or null if the reader has since opened or closed something. */
  #scrollTop = 0;

  /** `page` is the element that scrolls. A pane that `canFollow` opens at its end, and stays there as it grows. */
  constructor(page, canFollow) {
    this.#page = page;
    this.#isFollowing = this.#canFollow = canFollow;
    this.node.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#scrollTop = null;
    });
  }

  get isFollowing() {
    return this.#isFollowing;
  }

  follow() {
    this.#isFollowing = true;
  }

  stopFollowing() {
    [this.#isFollowing, this.#scrollTop] = [false, this.#page.scrollTop];
  }

  /** Notes the reader's place. Call this while the pane is shown, before anything on the page changes. */
  notePlace() {
    const { scrollTop, clientHeight, scrollHeight } = this.#page;
    if (scrollTop !== this.#scrollTop) {
      this.#isFollowing = this.#canFollow && scrollTop + clientHeight >= scrollHeight - END_SLACK;
    }
    const nodes = [...this.node.children].filter((node) => !node.matches(".more"));
    const node = nodes[Math.max(0, lastUpTo(nodes, scrollTop, (each) => each.offsetTop))];
    this.#anchor = node && { node, offset: scrollTop - node.offsetTop };
  }

  /** Shows the pane with these items for `patch`, at the place that was noted. */
  show(items) {
    if (!this.node.isConnected) this.#page.replaceChildren(this.node);
    patch(this.node, items);
    const { node, offset } = this.#anchor ?? {};
    if (this.#isFollowing) this.#scroll(this.#page.scrollHeight);
    else this.#scroll(node?.isConnected ? node.offsetTop + offset : (this.#scrollTop ?? 0));
  }

  /** Scrolls so that a rectangle on the screen is in the middle of the view, and stays there. */
  centre({ top }) {
    this.#scroll(this.#page.scrollTop + top - this.#page.getBoundingClientRect().top - this.#page.clientHeight / 2);
    this.#isFollowing = false;
  }

  #scroll(top) {
    // To set the same value again would stop a smooth scroll that the reader has begun.
    if (Math.abs(this.#page.scrollTop - top) >= 1) this.#page.scrollTop = top;
    this.#scrollTop = this.#page.scrollTop;
  }
}
