// Making elements. A string only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

/** `spec` is a tag with classes, as in "p.muted". A plain object among the children holds attributes and listeners. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity).filter(isShown)) {
    if (child.constructor !== Object) element.append(child);
    else for (const [name, value] of Object.entries(child)) set(element, name, value);
  }
  return element;
}

function set(element, name, value) {
  if (name === "style") Object.assign(element.style, value);
  else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else element.setAttribute(name, value);
}

export function card(title, remark, ...children) {
  return h("section.card", { "aria-label": title }, h("header", h("h3", title), remark && h("span.muted", remark)), children);
}

/** A bar in parts, each a class for its colour and an amount. */
export function meter(parts) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const total = shown.reduce((sum, [, amount]) => sum + amount, 0);
  return h("div.meter", shown.map(([tone, amount]) => h(`span.${tone}`, { style: { flexGrow: (100 * amount) / total } })));
}

/** The gateway's own sentences, with `code` in backticks. */
export const words = (sentence) => sentence.split("`").map((piece, n) => (n % 2 ? h("code", piece) : piece));
