// The timeline's time axis. It shortens each silence (a long period without events), so that a week of logs
// stays legible. A "place" is a distance along the shortened axis, in seconds.

import { lastUpTo } from "./log.js";

const SHORTEST_SILENCE = 10;
const TICK_SECONDS = [
  0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600,
  10800, 21600, 86400,
];

export class Axis {
  /**
   * The periods between the silences. Each runs from the time `from` to `to`, and starts at the place `at`.
   */
  segments = [];

  constructor(times) {
    const sorted = Float64Array.from(times).sort();
    const gaps = sorted.subarray(1).map((time, index) => time - sorted[index]).filter(Boolean).sort();
    const silence = Math.max(SHORTEST_SILENCE, 10 * (gaps[Math.floor((gaps.length - 1) * 0.9)] ?? 0));
    for (const time of sorted) {
      const last = this.segments.at(-1);
      if (last && time - last.to <= silence) last.to = time;
      else this.segments.push({ from: time, to: time });
    }
    const busy = Math.max(0.001, this.segments.reduce((sum, { from, to }) => sum + to - from, 0));
    this.silenceWidth = Math.min(silence, busy * 0.05, (busy * 0.3) / this.segments.length);
    let at = 0;
    for (const segment of this.segments) {
      segment.at = at;
      at += segment.to - segment.from + this.silenceWidth;
    }
    this.length = Math.max(0.001, at - this.silenceWidth);
  }

  place(time) {
    const segment = this.segments[lastUpTo(this.segments, time, ({ from }) => from)];
    return segment ? segment.at + Math.min(time, segment.to) - segment.from : 0;
  }

  /**
   * Yields the ticks between two places, at least `apart` from each other. Ticks fall on round times and at
   * the ends of silences.
   */
  *ticks(left, right, apart) {
    const step = TICK_SECONDS.find((seconds) => seconds >= apart) ?? apart;
    let free = left;
    for (const [index, { from, to, at }] of this.segments.entries()) {
      const next = this.segments[index + 1]?.at ?? Infinity;
      if (this.segments.length > 1 && at >= free && at <= right) {
        free = at + apart;
        yield { place: at, time: from, dated: true };
      }
      for (let n = Math.ceil((from + Math.max(0, free - at)) / step); n * step <= to; n++) {
        const place = at + n * step - from;
        if (place > right) return;
        if (place + apart > next) break;
        free = place + apart;
        yield { place, time: n * step + 1e-5, exact: step < 1 };
      }
    }
  }
}
