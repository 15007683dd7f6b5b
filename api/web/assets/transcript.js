// The Transcript tab: an agent's messages, answers and tool calls, up to a position in the log. Of a long
// transcript, only a range of lines is in the document.

import { el, note, printable } from "./dom.js";
import { draftLine, transcriptLine } from "./lines.js";
import { Pane } from "./pane.js";
import { findIn, lineOfHit } from "./texts.js";
import { count } from "./words.js";

const LINES_AT_ONCE = 200;
// A transcript that follows its end drops its oldest lines beyond this many.
const MOST_LINES_FOLLOWED = 300;

export class TranscriptPane extends Pane {
  /** The range of lines in the document. `#stop` is finite only round a hit that many lines follow. */
  #start = 0;
  #stop = Infinity;
  /** The position and the search text that the range was chosen for. */
  #chosenFor = null;

  constructor(page, redraw) {
    super(page, true);
    this.node.addEventListener("click", ({ target }) => {
      if (!target.matches(".more")) return;
      if (target.matches(".earlier")) this.#start = Math.max(0, this.#start - LINES_AT_ONCE);
      else this.#stop += LINES_AT_ONCE;
      this.stopFollowing();
      page.focus({ preventScroll: true });
      redraw();
    });
  }

  /** `position` is the end of the commit that is shown, and `notes` are items to put after the lines. */
  draw({ log, details, position, place, draft }, notes) {
    const lines = details.lines.filter((line) => line.position <= position);
    const hit = place.find ? lineOfHit(lines, place.position, place.find) : -1;
    const choice = `${place.position} ${place.find} ${hit >= 0}`;
    const hasMoved = choice !== this.#chosenFor;
    if (hasMoved) this.#chooseRange(lines.length, hit);
    else if (this.isFollowing && !this.node.contains(document.activeElement)) {
      this.#start = Math.max(this.#start, Math.min(lines.length, this.#stop) - MOST_LINES_FOLLOWED);
    }
    this.#chosenFor = choice;

    const context = { log, position, firstId: details.lines[0]?.id, firstTime: details.lines[0]?.time };
    const items = lines.slice(this.#start, this.#stop).map((line) => transcriptLine(line, context, line === lines[hit]));
    if (this.#start) items.unshift(moreButton("earlier", this.#start));
    if (this.#stop < lines.length) items.push(moreButton("later", lines.length - this.#stop));
    if (draft) items.push(draftLine(draft));
    if (!items.length) items.push(note("The transcript is empty at this point."));
    this.show([...items, ...notes]);

    // The browser drops a mark whose nodes leave the document, so the mark is set at every drawing.
    const line = this.node.querySelector(".hit");
    const match = line && matchIn(line, place.find, lines[hit].body.result?.position === place.position);
    CSS.highlights?.set("match", match ? new Highlight(match) : new Highlight());
    if (hasMoved && line) this.#showHit(line, match);
  }

  /** Makes the next drawing go to the hit or to the end, wherever the reader has scrolled to. */
  forgetPlace() {
    this.#chosenFor = null;
  }

  #chooseRange(length, hit) {
    this.#stop = hit >= 0 && hit + LINES_AT_ONCE < length ? hit + LINES_AT_ONCE / 2 : Infinity;
    this.#start = Math.max(0, Math.min(length, this.#stop) - LINES_AT_ONCE);
    this.follow();
  }

  /** Opens whatever hides the text in the hit's line, and scrolls to the text. */
  #showHit(line, match) {
    for (const details of line.querySelectorAll("details")) details.open = true;
    this.centre((match ?? line).getBoundingClientRect());
  }
}

/** Returns the range of the text within a line's node, or null if the line does not show the text. */
function matchIn(line, wanted, isInResult) {
  for (const block of line.querySelectorAll(isInResult ? ".result" : "summary b, .prose, pre")) {
    const match = findIn(block.textContent, printable(wanted));
    if (!match) continue;
    const range = new Range();
    range.setStart(block.firstChild, match.start);
    range.setEnd(block.firstChild, match.end);
    return range;
  }
  return null;
}

function moreButton(side, number) {
  return [side, () => el(`button.more.${side}`, {}, `Show ${side} lines (${count(number)})`), number];
}
