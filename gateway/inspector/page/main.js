// Keeps the page in step with its address and with the file.

import * as address from "./address.js";
import { CutOff, get } from "./api.js";
import * as detail from "./detail.js";
import { byId } from "./dom.js";
import * as filters from "./filters.js";
import { counted, joined } from "./format.js";
import "./keys.js";
import * as list from "./list.js";
import * as summary from "./summary.js";
import "./theme.js";

const POLL_MS = 1000;
const REST_FACTOR = 4; // following a huge trace takes at most a fifth of the time

const notices = { file: "", view: "" };
let revision = null;
let unread = 0;
let shown = null;

function notify(about, text) {
  notices[about] = text;
  const all = [...new Set(Object.values(notices))].filter(Boolean).join(" ");
  if (byId("notice").textContent !== all) byId("notice").textContent = all;
}

async function loadView() {
  try {
    await (address.current().view === "summary" ? summary : list).load(filters.query());
    notify("view", "");
  } catch (error) {
    notify("view", error.message);
  }
}

async function showAddress() {
  const { view, request } = address.current();
  const isSummary = view === "summary";
  document.body.dataset.view = isSummary ? "summary" : request ? "request" : "requests";
  for (const [id, target] of [["to-requests", null], ["to-summary", "summary"]]) {
    byId(id).href = address.linkTo({ view: target });
    byId(id).ariaCurrent = isSummary === Boolean(target) ? "page" : null;
  }
  filters.show();
  list.markCurrent();
  detail.open(request);
  const wanted = JSON.stringify([isSummary, address.filters()]);
  if (wanted === shown) return;
  shown = wanted;
  await loadView();
}

function showState({ file, requests, problem, damaged_lines: damaged, left_out: leftOut }) {
  document.title = `${file} · gateway inspect`;
  byId("file").textContent = joined(file, counted(requests, "request"));
  const skipped = damaged > 0 && `Skipped ${counted(damaged, "damaged line")}.`;
  const lost = leftOut > 0 && `The gateway left out ${counted(leftOut, "request")} that it could not write in time.`;
  const reading = unread > 0 && `Still reading ${counted(unread, "older request")}, which filters and sums lack so far.`;
  notify("file", [problem && `${problem}.`, reading, skipped, lost].filter(Boolean).join(" "));
}

async function catchUp() {
  const state = await get("state");
  if (state.revision !== revision) await Promise.all([loadView(), get("names").then(filters.offer)]);
  ({ revision, unread } = state);
  showState(state);
}

async function follow() {
  const began = performance.now();
  let isReading = false;
  try {
    if (revision === null || unread > 0 || (byId("live").ariaPressed === "true" && !document.hidden)) await catchUp();
    isReading = unread > 0;
    document.body.classList.remove("is-cut-off");
  } catch (error) {
    document.body.classList.toggle("is-cut-off", error instanceof CutOff);
    notify("file", error.message);
  }
  setTimeout(follow, isReading ? 0 : Math.max(POLL_MS, REST_FACTOR * (performance.now() - began)));
}

byId("live").addEventListener("click", ({ target }) => {
  const isLive = target.ariaPressed !== "true";
  target.ariaPressed = String(isLive);
  target.textContent = isLive ? "Live" : "Paused";
});
byId("more-rows").addEventListener("click", () => {
  list.lengthen();
  loadView();
});
addEventListener("hashchange", showAddress);

await showAddress();
const newest = list.currentLink();
if (newest && !address.current().request && byId("detail").offsetParent) address.replace({ request: newest.dataset.place });
follow();
