// One request, whole.

import * as address from "./address.js";
import { latestOnly } from "./api.js";
import { conversationCard } from "./conversation.js";
import { departureCard, isCacheMiss } from "./departure.js";
import { byId, card, h, words } from "./dom.js";
import { originCard, samplingCard, timingCard, tokensCard } from "./figures.js";
import { OUTCOMES, counted, dateAndTime, joined } from "./format.js";
import { textBlock, visible } from "./text.js";

const COPIED_MS = 1500;

const pane = byId("detail");
const fetchRequest = latestOnly();
let opened = null;

export async function open(place) {
  if (place === opened) return;
  opened = place;
  if (!place) return pane.replaceChildren(h("p.empty", "Choose a request to see what the model saw and wrote."));
  try {
    const request = await fetchRequest(`requests/${encodeURIComponent(place)}`);
    if (!request || place !== opened) return;
    pane.replaceChildren(heading(request), columns(request));
  } catch (error) {
    pane.replaceChildren(h("div.heading", backLink()), h("p.empty", error.message));
  }
  pane.scrollTop = 0;
}

const backLink = () => h("a.back", { href: address.linkTo({ request: null }) }, "← All requests");

function heading(request) {
  const id = request.reply_id ?? request.request_id;
  const facts = joined(dateAndTime(new Date(request.time)), request.model, `status ${request.status}`);
  return h(
    "div.heading",
    backLink(),
    h("div.title", h("h2", h("code", visible(id)), h(`span.badge.${request.outcome}`, OUTCOMES[request.outcome])), h("p.muted", visible(facts))),
    h("div.actions", copyButton("button", "Copy id", id), request.curl && copyButton("button.primary", "Copy as curl", request.curl)),
  );
}

function copyButton(spec, label, text) {
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "The browser refused";
    }
    setTimeout(() => (target.textContent = label), COPIED_MS);
  }
  return h(spec, { type: "button", "aria-live": "polite", onclick: copy }, label);
}

function columns(request) {
  const texts = [conversationCard, discardedCard, outputCard, promptCard];
  const main = [eventsCard, ...(isCacheMiss(request.previous) ? [departureCard, ...texts] : [...texts, departureCard]), bodyCard];
  const aside = [samplingCard, tokensCard, timingCard, originCard];
  const cards = (makers) => makers.map((make) => make(request));
  return h("div.columns", h("div.column", cards(main)), h("aside.column", cards(aside)));
}

function eventsCard({ events, outcome }) {
  const event = ({ kind, name, words: sentence, details }) => [
    h("dt", h(`span.badge.${kind === "fault" ? outcome : kind}`, visible(name))),
    h("dd", words(sentence), details.length > 0 && textBlock("pre", details.join("\n"))),
  ];
  return events.length > 0 && card("What happened", null, h("dl.events", events.map(event)));
}

function promptCard({ prompt, prompt_is_estimate: isEstimate, prompt_tokens: tokens, shortened }) {
  const size = isEstimate ? "an estimate, since vLLM rendered it" : tokens > 0 && counted(tokens, "token");
  const remark = joined(size, shortened && "shortened to fit the trace");
  return prompt && card("Rendered prompt", remark, textBlock("pre", prompt, { most: 2000, fromEnd: true }));
}

function outputCard({ choices, completion_tokens: tokens }) {
  const output = (choice, n) =>
    h("div.output", choices.length > 1 && h("p.part-label", `Choice ${n}`), textBlock("pre", choice.output, { most: 2000 }));
  const hasControls = choices.some((choice) => choice.output.length > 1);
  const remark = [counted(tokens, "token"), hasControls && [" · ", h("code.control", "control tokens"), " are marked"]];
  return choices.length > 0 && card("Raw output", remark, choices.map(output));
}

function discardedCard({ discarded }) {
  const draw = ({ why, output }) => h("div.output", h("p.why", visible(why)), textBlock("pre", output, { most: 2000 }));
  return discarded.length > 0 && card("Discarded draws", "the client did not get these", discarded.map(draw));
}

/** It is open where there is nothing else to see, as after a refusal. */
function bodyCard({ request, prompt, messages, media_left_out: media }) {
  const note = media.length > 0 && h("p.muted", visible(`Large media were left out, also of the curl command: ${media.join(", ")}`));
  const isAll = !prompt && !messages.length;
  return request && h("details.card", isAll && { open: "" }, h("summary", "Request body"), note, textBlock("pre", request, { most: 6000 }));
}
