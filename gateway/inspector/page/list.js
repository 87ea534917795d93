// The list of requests, the newest first.

import * as address from "./address.js";
import { latestOnly } from "./api.js";
import { byId, h } from "./dom.js";
import { OUTCOMES, duration, joined, moment, roughly } from "./format.js";
import { visible } from "./text.js";

const PAGE = 100;

const rows = byId("rows");
const fetchRows = latestOnly();
let limit = PAGE;
let loadedFor = null;

export const links = () => [...rows.querySelectorAll("a")];
export const currentLink = () => rows.querySelector('[tabindex="0"]');
export const lengthen = () => (limit += PAGE);

export async function load(query) {
  const isNewQuery = JSON.stringify(query) !== loadedFor;
  if (isNewQuery) [limit, loadedFor] = [PAGE, JSON.stringify(query)];
  const answer = await fetchRows("requests", { ...query, limit });
  if (!answer) return;
  show(answer.rows);
  if (isNewQuery) rows.parentElement.scrollTop = 0;
  byId("more-rows").hidden = !answer.has_more || answer.is_at_limit;
  const note = byId("no-rows");
  note.hidden = answer.rows.length > 0 && !(answer.has_more && answer.is_at_limit);
  if (answer.rows.length) note.textContent = "To see older requests, narrow the filters.";
  else if (Object.keys(address.filters()).length) note.textContent = "No request fits these filters.";
  else note.textContent = "No requests yet. Each one appears here as it ends.";
}

/** Rows that stay are not touched, so that they keep the focus and their place on the screen. */
function show(wanted) {
  const keyOf = (row) => `${row.place} ${row.time}`;
  const keys = new Set(wanted.map(keyOf));
  for (const item of [...rows.children]) if (!keys.has(item.dataset.key)) item.remove();
  let next = rows.firstElementChild;
  for (const row of wanted) {
    if (next?.dataset.key === keyOf(row)) next = next.nextElementSibling;
    else rows.insertBefore(h("li", { "data-key": keyOf(row) }, rowLink(row)), next);
  }
  markCurrent();
}

/** Only one row takes the Tab key, so that the request is one press away. */
export function markCurrent() {
  const all = links();
  const { request } = address.current();
  const chosen = all.find((link) => link.dataset.place === request);
  for (const link of all) {
    link.href = address.linkTo({ view: null, request: link.dataset.place });
    link.tabIndex = link === (chosen ?? all[0]) ? 0 : -1;
    link.ariaCurrent = link === chosen ? "true" : null;
  }
}

function rowLink(row) {
  const cause = row.outcome === "failed" ? String(row.status) : (row.faults[0] ?? row.rescues[0]);
  const tokens = row.prompt_tokens > 0 && `${roughly(row.prompt_tokens)} → ${roughly(row.completion_tokens)}`;
  return h(
    `a.row.${row.outcome}`,
    { "data-place": row.place },
    h("div", h("span.shortens.asked", visible(row.asked || row.api)), h("time", moment(new Date(row.time * 1000)))),
    h(
      "div",
      h("span.shortens.muted", visible(row.answered || "–")),
      cause && h("span.badge", `${OUTCOMES[row.outcome]}: ${cause}`),
    ),
    h(
      "div.facts",
      h("span.shortens", visible(joined(row.key_name, row.user, row.model.split("/").at(-1) || row.api))),
      joined(tokens, duration(row.duration_ms)),
    ),
  );
}
