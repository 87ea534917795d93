// Sums over the requests that the filters leave.

import * as address from "./address.js";
import { latestOnly } from "./api.js";
import { byId, card, h, meter, words } from "./dom.js";
import { OUTCOMES, counted, duration, moment, number, percent, roughly } from "./format.js";
import { visible } from "./text.js";

const COLUMNS = {
  Requests: (use) => number(use.requests),
  Saved: (use) => number(use.outcomes.saved ?? 0),
  Spoilt: (use) => number(use.outcomes.spoilt ?? 0),
  Failed: (use) => number(use.outcomes.failed ?? 0),
  "Prompt tokens": (use) => number(use.prompt_tokens),
  Cached: (use) => percent(use.cached_share),
  "Output tokens": (use) => number(use.completion_tokens),
  Median: (use) => duration(use.duration_ms?.p50),
  p95: (use) => duration(use.duration_ms?.p95),
};
const PERCENTILES = { Median: "p50", p95: "p95", p99: "p99", Slowest: "p100" };

const pane = byId("summary");
const fetchSummary = latestOnly();

const toRequests = (filters) => ({ href: address.linkTo({ view: null, request: null, ...filters }) });

export async function load(query) {
  const summary = await fetchSummary("summary", query);
  if (!summary) return;
  const focusable = () => [...pane.querySelectorAll("a, .table")];
  const focused = focusable().indexOf(document.activeElement);
  pane.replaceChildren(summary.total.requests ? board(summary) : h("p.empty", "No requests to sum up."));
  focusable()[focused]?.focus({ preventScroll: true });
}

function board({ total, saved, spoilt, failed, timeline, by_key: byKey, by_model: byModel }) {
  return h(
    "div.board",
    tiles(total),
    h(
      "div.causes",
      causesCard("Saved by the gateway", "saved", saved, "None."),
      causesCard("Stayed spoilt", "spoilt", spoilt, "No reply reached its client with a fault."),
      causesCard("Failed or abandoned", "failed", failed, "Every request was answered."),
    ),
    timelineCard(timeline),
    useCard("Use by key", "key", byKey),
    useCard("Use by model", "model", byModel),
    latencyCard(total),
  );
}

function tiles(total) {
  const tile = (spec, label, value, remark, ...more) => h(`${spec}.card.tile`, more, label, h("strong", value), h("small", remark));
  const outcome = (name) => {
    const count = total.outcomes[name] ?? 0;
    return tile(`a.${name}`, OUTCOMES[name], number(count), `${percent(count / total.requests)} of requests`, toRequests({ fault: name }));
  };
  return h(
    "div.tiles",
    tile("div", "Requests", number(total.requests), `${roughly(total.prompt_tokens)} tokens in, ${roughly(total.completion_tokens)} out`),
    ["saved", "spoilt", "failed"].map(outcome),
    tile("div", "Median duration", duration(total.duration_ms?.p50), `p95 ${duration(total.duration_ms?.p95)}`),
    tile("div", "Median first token", duration(total.first_token_ms?.p50), `p95 ${duration(total.first_token_ms?.p95)}`),
  );
}

function causesCard(title, tone, causes, ifNone) {
  const cause = ({ name, count, words: sentence }) => {
    const bar = meter([[tone, count]]);
    bar.style.width = `${(100 * count) / causes[0].count}%`;
    const head = h("div.head", h("a", toRequests({ fault: name }), visible(name)), h("strong", number(count)));
    return h("li.cause", head, bar, h("p", words(sentence)));
  };
  return card(title, causes.length > 0 && "by cause", causes.length ? h("ul", causes.map(cause)) : h("p.muted", ifNone));
}

function timelineCard({ start, step_seconds: seconds, steps }) {
  const totals = steps.map((step) => Object.values(step).reduce((sum, count) => sum + count, 0));
  const most = Math.max(...totals);
  const timeOf = (n) => moment(new Date(1000 * (start + n * seconds)));
  const names = Object.keys(OUTCOMES);
  const column = (step, n) => {
    const present = names.filter((name) => step[name]);
    const title = `${timeOf(n)}: ${present.map((name) => `${number(step[name])} ${name}`).join(", ") || "none"}`;
    const parts = present.map((name) => h(`div.${name}`, { style: { flexGrow: step[name] } }));
    return h("div", { title, style: { height: `${(100 * totals[n]) / most}%` } }, parts);
  };
  const remark = `up to ${counted(most, "request")} in ${seconds < 60 ? `${seconds} s` : `${number(seconds / 60)} min`}`;
  return card(
    "Over time",
    remark,
    h("div.timeline", { role: "img", "aria-label": remark }, steps.map(column)),
    h("div.axis", h("span", timeOf(0)), h("span", timeOf(steps.length))),
    h("div.legend", names.map((name) => h(`span.swatch.${name}`, OUTCOMES[name]))),
  );
}

function table(title, headings, rows) {
  const head = h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", rows.map(([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell)))));
  return h("div.table", { tabindex: 0, role: "group", "aria-label": title }, h("table", head, body));
}

function useCard(title, filter, { groups, more }) {
  const row = (use) => [
    use.name ? h("a", toRequests({ [filter]: use.name }), visible(use.name)) : h("span.muted", `no ${filter}`),
    ...Object.values(COLUMNS).map((cell) => cell(use)),
  ];
  const remark = more > 0 && `the busiest, without ${counted(more, "other")}`;
  return card(title, remark, table(title, ["Name", ...Object.keys(COLUMNS)], groups.map(row)));
}

function latencyCard(total) {
  const row = (name, values) => [name, ...Object.values(PERCENTILES).map((key) => duration(values?.[key]))];
  const rows = [row("To the first token", total.first_token_ms), row("To the end", total.duration_ms)];
  return card("Latency", "of answered requests", table("Latency", ["From arrival", ...Object.keys(PERCENTILES)], rows));
}
