// The keyboard's shortcuts.

import * as address from "./address.js";
import { byId } from "./dom.js";
import * as list from "./list.js";

const STEPS = { j: 1, k: -1, ArrowDown: 1, ArrowUp: -1 };

const isOnScreen = (id) => byId(id).offsetParent !== null;

addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey || event.altKey) && handle(event.key, event.target)) event.preventDefault();
});

/** Whether the key was one of ours. */
function handle(key, target) {
  const isInList = byId("rows").contains(target);
  if (target.matches("input, select")) return key === "ArrowDown" && target.name === "text" && focusList();
  if (key === "/") {
    if (!isOnScreen("filters")) address.replace({ request: null });
    byId("filters").elements.text.focus();
    return true;
  }
  if (address.current().view === "summary") return false;
  if (key in STEPS && (isInList || key.length === 1)) return move(STEPS[key], isInList ? target : list.currentLink());
  if (key === "Enter" && isInList) {
    address.replace({ request: target.dataset.place });
    byId("detail").focus();
    return true;
  }
  if (key === "Escape") {
    const link = list.currentLink();
    if (!isOnScreen("list")) address.replace({ request: null });
    link?.focus();
    return true;
  }
  return false;
}

function focusList() {
  list.currentLink()?.focus();
  return true;
}

/** In a narrow window, moving through the list opens nothing, since the request would hide it. */
function move(step, from) {
  const links = list.links();
  const link = from?.ariaCurrent || from === document.activeElement ? links[links.indexOf(from) + step] : from;
  if (link && isOnScreen("detail")) address.replace({ request: link.dataset.place });
  link?.focus();
  return true;
}
