// Helpers that build the page's elements. Text always enters the page as text nodes, never as markup.

// This matches control characters other than tab and newline, and the marks that change the direction of
// text.
const NOT_TEXT = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export function printable(text) {
  const escaped = (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replaceAll("\r\n", "\n").replace(NOT_TEXT, escaped);
}

export const byId = (id) => document.getElementById(id);

/**
 * Creates an element. `selector` is a tag with classes, as in "span.tag". Children that are null or false are
 * left out.
 */
export function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, printable(value));
  }
  for (const child of children.flat()) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(printable(child));
  }
  return node;
}

/** Creates a list of terms and their values. A term without a value is left out. */
export function termList(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value != null);
  return el("dl.facts", {}, known.flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}

const drawn = new WeakMap();

/**
 * Updates the children of `parent`. `wanted` holds pairs of a key and a function that creates a node.
 * A node whose key is already present is kept, with its focus, its selection and its expanded sections.
 */
export function patch(parent, wanted) {
  const before = drawn.get(parent) ?? new Map();
  const now = new Map(wanted.map(([key, make]) => [key, before.get(key) ?? make()]));
  for (const [key, node] of before) if (!now.has(key)) node.remove();
  let next = parent.firstChild;
  for (const node of now.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, now);
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
