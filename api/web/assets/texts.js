// Finds a text in the lines of a transcript, whatever its letter case.

/** Returns the `{start, end}` of the first match of `wanted` in `text`, or null. */
export function findIn(text, wanted) {
  const match = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu").exec(text);
  return match && { start: match.index, end: match.index + match[0].length };
}

export const argumentsOf = (call) => (typeof call.arguments === "string" ? { arguments: call.arguments } : call.arguments);

/** Returns the texts of a line, each as a pair of the position of its event and the text. */
export function textsOf({ position, body }) {
  const isNewCall = body.type === "call" && !body.is_continuation;
  const own = isNewCall ? [body.name, ...Object.values(argumentsOf(body))] : [body.text];
  const pairs = own.map((text) => [position, text]);
  if (body.result) pairs.push([body.result.position, body.result.text]);
  return pairs.filter(([, text]) => text);
}

/** Returns the index of the line that a hit is in: the best of those that show the hit's event, or -1. */
export function lineOfHit(lines, position, wanted) {
  const hasText = (line) => textsOf(line).some(([at, text]) => at === position && findIn(text, wanted));
  const exact = lines.findIndex(hasText);
  if (exact >= 0) return exact;
  return lines.findIndex((line) => line.position === position || line.body.result?.position === position);
}
