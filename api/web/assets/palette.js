// Helpers for drawing on a canvas with the style sheet's colours, at the screen's pixel density.

import { el } from "./dom.js";

const colours = new Map();

export const forgetColours = () => colours.clear();

export function colour(tone) {
  if (!colours.has(tone)) {
    const probe = document.body.appendChild(el("i.probe", { "data-tone": tone }));
    colours.set(tone, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(tone);
}

/** Clears the canvas, and returns a context that draws in CSS pixels. */
export function clearCanvas(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  return context;
}
