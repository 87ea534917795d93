// Where this turn's prompt departs from what vLLM saw and wrote in the turn before.

import * as address from "./address.js";
import { card, h } from "./dom.js";
import { counted, number } from "./format.js";
import { visible, withNewlines } from "./text.js";

export const isCacheMiss = (previous) => previous?.is_same_conversation && previous.departs_in === "prompt" && previous.new !== "";

export function departureCard({ previous, key_name: key }) {
  if (!previous) return null;
  const link = h("a", { href: address.linkTo({ request: previous.place }) }, visible(previous.id));
  const isOtherKey = previous.key_name !== (key ?? "");
  return card(
    previous.is_same_conversation ? "Against the previous turn" : "Against the closest earlier request",
    link,
    h(
      "div.departure",
      h("p", finding(previous)),
      isOtherKey && h("p.muted", "That request had another key. Keys share a prefix cache only within a cache_group."),
      previous.departs_in &&
        h("div.sides", side("old", "Before", previous.before, previous.old), side("new", "Now", previous.before, previous.new)),
    ),
  );
}

function finding(previous) {
  const { departs_in: part, is_same_conversation: isSame, at, line, new: rest } = previous;
  const place = `in line ${number(line)}, after ${counted(at, "character")}`;
  if (!rest) return "All of this prompt was there before, so the prefix cache can serve it.";
  if (!part) return "This prompt only adds to that prompt and its reply, so the prefix cache can serve both.";
  if (!isSame) return `The prompts part ${place}. The prefix cache can serve only what comes before that.`;
  if (isCacheMiss(previous)) {
    return [h("span.badge.spoilt", "Cache miss"), ` The earlier prompt was changed ${place}. vLLM computes all that follows again.`];
  }
  return `The earlier prompt is unchanged, but its reply is not given back as the model wrote it, ${place}. vLLM computes the rest again.`;
}

function side(kind, label, shared, rest) {
  const text = h("pre.text", h("span.muted", withNewlines(shared)), h("mark", withNewlines(rest)));
  return h(`div.${kind}`, h("p.part-label", label), text);
}
