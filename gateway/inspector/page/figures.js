// A request's sampling, tokens and timings.

import { card, h, meter } from "./dom.js";
import { duration, number } from "./format.js";
import { textBlock, visible } from "./text.js";

const SOURCES = { request: "From the request", "vLLM default": "Not sent, so vLLM’s default", gateway: "Set by the gateway" };

const figures = (pairs) => h("dl.figures", pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** Parts of a whole, as a bar and its legend. Each is a name, an amount and a shade. */
function breakdown(parts, format, ...more) {
  const known = parts.filter(([, amount]) => amount !== null);
  const legend = known.map(([name, amount, shade]) => [h(`span.swatch.shade-${shade}`, name), format(amount)]);
  return [meter(known.map(([, amount, shade]) => [`shade-${shade}`, amount])), figures([...legend, ...more])];
}

export function samplingCard({ sampling }) {
  const group = ([source, label]) => {
    const settings = sampling.filter((setting) => setting.source === source);
    const pairs = settings.map(({ name, value }) => [visible(name), textBlock("code", value, { most: 120 })]);
    return pairs.length > 0 && [h("h4", label), figures(pairs)];
  };
  return sampling.length > 0 && card("Sampling", null, Object.entries(SOURCES).map(group));
}

const discardedTokens = ({ discarded }) => discarded.reduce((sum, draw) => sum + draw.tokens, 0);

export function tokensCard(request) {
  const { prompt_tokens: prompt, cached_tokens: cached, completion_tokens: output, reasoning_tokens: thought } = request;
  const discarded = discardedTokens(request);
  const parts = [
    ["Prompt, cached", cached, 1],
    [cached === null ? "Prompt" : "Prompt, computed", prompt - cached, 2],
    ["Reasoning", thought || null, 3],
    [thought === null ? "Output" : "Answer", output - thought, 4],
  ];
  return prompt + output > 0 && card("Tokens", number(prompt + output), breakdown(parts, number, discarded > 0 && ["Discarded besides", number(discarded)]));
}

export function timingCard(request) {
  const { duration_ms: total, first_token_ms: first, last_token_ms: last, overhead_ms: own } = request;
  const tokens = request.completion_tokens + discardedTokens(request);
  if (first === null) return card("Timing", null, figures([["In all", duration(total)]]));
  const parts = [["To the first token", first, 2], ["After it", total - first, 4]];
  const speed = last - first >= 100 && request.choices.length === 1 && ["Tokens a second", ((1000 * (tokens - 1)) / (last - first)).toFixed(1)];
  return card("Timing", duration(total), breakdown(parts, duration, speed, own > 0 && ["The gateway’s work", duration(own)]));
}

export function originCard(request) {
  const facts = [["Key", request.key_name], ["User", request.user], ["Rollout", request.rollout], ["Route", request.path ?? request.api]];
  const id = ["Request", h("code.request-id", visible(request.request_id))];
  return card("Client", null, figures([...facts.map(([name, value]) => value && [name, visible(value)]), id]));
}
