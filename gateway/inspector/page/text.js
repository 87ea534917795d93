// Traced text: shown as it is, with control tokens marked, and a long one a part at a time.

import { h } from "./dom.js";
import { counted } from "./format.js";

// Those that would be invisible, or would reorder the text around them.
const UNPRINTABLE = /([\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]+)/;
const FURTHER = 100_000; // characters that one press adds

const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export function visible(text) {
  return text.split(UNPRINTABLE).map((piece, n) => (n % 2 ? h("span.unprintable", [...piece].map(escaped).join("")) : piece));
}

/** For where the whitespace is the point. */
export function withNewlines(text) {
  return text.split("\n").map((line, n) => [n > 0 && h("span.newline", "\n"), visible(line)]);
}

/** `pieces` is a text, or ordinary text and control tokens by turns. With `fromEnd`, it is the start that is folded. */
export function textBlock(spec, pieces, { most = 1500, fromEnd = false } = {}) {
  const all = [pieces].flat();
  const length = all.reduce((sum, piece) => sum + piece.length, 0);
  const block = h(`${spec}.text`, { tabindex: -1 });
  const button = h("button.more", { type: "button", onclick: () => reveal(FURTHER) });
  let shown = 0;

  function reveal(count) {
    const next = length - shown <= 1.2 * count ? length : shown + count;
    const part = fromEnd ? between(all, length - next, length - shown) : between(all, shown, next);
    button[fromEnd ? "after" : "before"](part);
    shown = next;
    button.textContent = `Show more: ${counted(length - shown, "character")} ${fromEnd ? "before" : "after"} this`;
    if (shown < length) return;
    if (document.activeElement === button) block.focus({ preventScroll: true });
    button.remove();
  }

  block.append(button);
  reveal(most);
  return block;
}

function between(pieces, start, end) {
  const nodes = [];
  let at = 0;
  for (const [n, piece] of pieces.entries()) {
    const text = piece.slice(cutAt(piece, start - at), cutAt(piece, end - at));
    if (text) nodes.push(n % 2 ? h("span.control", visible(text)) : visible(text));
    at += piece.length;
  }
  return h("span", nodes);
}

/** Never within an emoji's two halves. */
function cutAt(text, index) {
  return /[\udc00-\udfff]/.test(text[index] ?? "") ? index + 1 : Math.max(0, index);
}
