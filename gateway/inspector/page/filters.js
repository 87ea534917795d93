// The form of filters.

import * as address from "./address.js";
import { byId, h } from "./dom.js";

const TYPING_MS = 250;
const OUTCOMES = { any: "Any fault", spoilt: "Spoilt", failed: "Failed", saved: "Saved", fine: "Fine" };

const form = byId("filters");
let offered = { key: [], user: [], model: [], faults: [], rescues: [] };
let typing = null;

form.addEventListener("input", ({ target }) => {
  // Half a time is no time, so these wait for Enter.
  if (target.name === "since" || target.name === "until") return;
  clearTimeout(typing);
  typing = setTimeout(apply, TYPING_MS);
});
form.addEventListener("change", apply);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", (event) => {
  event.preventDefault();
  address.replace(Object.fromEntries(address.FILTERS.map((name) => [name, null])));
  form.elements.text.focus();
});
byId("more-filters").addEventListener("click", ({ target }) => {
  target.ariaExpanded = String(target.ariaExpanded === "false");
});

function apply() {
  clearTimeout(typing);
  typing = null;
  address.replace(Object.fromEntries(new FormData(form)));
}

export function offer(names) {
  if (JSON.stringify(names) === JSON.stringify(offered)) return; // or an open menu would close
  offered = names;
  byId("users").replaceChildren(...names.user.map((name) => new Option(name, name)));
  for (const menu of form.querySelectorAll("select")) fill(menu, menu.value);
}

export function show() {
  const values = address.filters();
  for (const name of address.FILTERS) {
    const field = form.elements[name];
    const value = values[name] ?? "";
    if (field.options && field.selectedOptions[0]?.value !== value) fill(field, value);
    else if (!typing && field.value !== value) field.value = value;
    field.closest("label")?.classList.toggle("is-set", value !== "");
  }
  byId("clear").hidden = Object.keys(values).length === 0;
}

function fill(menu, value) {
  const options = (names) => names.map((name) => new Option(name, name));
  const group = (label, names) => (names.length ? [h("optgroup", { label }, options(names))] : []);
  const outcomes = Object.entries(OUTCOMES).map(([name, label]) => new Option(label, name));
  const causes = [...outcomes, ...group("Faults", offered.faults), ...group("Saved from", offered.rescues)];
  menu.replaceChildren(new Option("All", ""), ...(menu.name === "fault" ? causes : options(offered[menu.name])));
  if (![...menu.options].some((option) => option.value === value)) menu.append(new Option(value, value));
  menu.value = value;
}

/** The browser's zone may not be the server's. */
export function query() {
  return { ...address.filters(), zone: Intl.DateTimeFormat().resolvedOptions().timeZone };
}
