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

/** Returns a paragraph of explanation as an item for `patch`. */
export const note = (text) => [text, () => el("p.note", {}, text)];

const drawn = new WeakMap();

/**
 * Updates the children of `parent`. Each of the `items` is a key, a function that creates a node, and perhaps a
 * stage. A node whose key is already present is kept, with its focus, its selection and its expanded sections.
 * If its stage has changed, the node is changed in place to match a newly created one.
 */
export function patch(parent, items) {
  const [before, now] = [drawn.get(parent) ?? new Map(), new Map()];
  for (const [key, make, stage] of items) {
    const kept = before.get(key);
    if (kept && kept.stage !== stage) morph(kept.node, make());
    now.set(key, { node: kept?.node ?? make(), stage });
  }
  for (const [key, { node }] of before) if (!now.has(key)) node.remove();
  let next = parent.firstChild;
  for (const { node } of now.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, now);
}

/** Changes `node` to match `model`, which has the same tag. Whatever the reader has opened stays open. */
function morph(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (!model.data.startsWith(node.data)) node.data = model.data;
    else if (model.length > node.length) node.appendData(model.data.slice(node.length));
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else if (name === "style") node.style.cssText = value; // The page's policy forbids setting this attribute.
    else node.setAttribute(name, value);
  }
  const [children, models] = [[...node.childNodes], [...model.childNodes]];
  models.forEach((wanted, index) => {
    const child = children[index];
    if (!child) node.append(wanted);
    else if (child.nodeName === wanted.nodeName) morph(child, wanted);
    else child.replaceWith(wanted);
  });
  for (const extra of children.slice(models.length)) extra.remove();
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
