// The messages of a request, and its reply as the gateway parsed it.

import { card, h } from "./dom.js";
import { counted, joined } from "./format.js";
import { textBlock, visible } from "./text.js";

const FIRST = 1;
const LAST = 6;
const FURTHER = 200;
const MOST_TOOLS = 12;

export function conversationCard(request) {
  const replies = request.choices.filter((choice) => choice.parts.length || request.messages.length);
  if (!request.messages.length && !replies.length) return null;
  const { tools } = request;
  const toolNames = tools.slice(0, MOST_TOOLS).join(", ") + (tools.length > MOST_TOOLS ? ", …" : "");
  return card(
    "Conversation",
    visible(joined(tools.length > 0 && `${counted(tools.length, "tool")}: ${toolNames}`)),
    request.continues && h("p.muted", "It continues a stored response, whose messages are in the prompt."),
    folded(request.messages),
    replies.map((choice, n) => reply(choice, replies.length > 1 ? `reply ${n}` : "reply")),
  );
}

/** A long history shows its first message and its last ones. */
function folded(messages) {
  if (messages.length <= FIRST + LAST + 1) return messages.map(message);
  let end = messages.length - LAST;
  const label = () => `Show ${counted(end - FIRST, "earlier message")}`;
  const button = h("button.more", { type: "button", onclick: reveal }, label());

  function reveal() {
    const start = Math.max(FIRST, end - FURTHER);
    button.after(...messages.slice(start, end).map(message));
    end = start;
    button.textContent = label();
    if (end > FIRST) return;
    button.nextElementSibling.focus({ preventScroll: true });
    button.remove();
  }

  return [messages.slice(0, FIRST).map(message), button, messages.slice(end).map(message)];
}

function message({ role, parts }) {
  const shown = parts.map((each) => part(each, role === "system" ? 500 : 1000));
  return h("div.message", { tabindex: -1 }, h("div.role", role), h("div.parts", shown));
}

function reply({ parts, finish_reason: reason, stop_reason: stop }, role) {
  const ending = reason ? `Finish reason: ${reason}${typeof stop === "string" ? `, at ${JSON.stringify(stop)}` : ""}` : "Unfinished";
  const shown = parts.map((each) => part(each, each.kind === "reasoning" ? 1000 : 4000));
  return h("div.message.reply", h("div.role", role), h("div.parts", shown, h("p.part-label", visible(ending))));
}

function part({ kind, text, name, complete }, most) {
  if (kind === "media") return h("p", h("span.badge.change", text));
  if (kind === "reasoning") return h("div.reasoning", h("p.part-label", "Reasoning"), textBlock("div", text, { most }));
  if (kind !== "call") return textBlock("div", text, { most });
  const label = h("p.part-label", "Call ", h("code", visible(name)), " ", complete === false && h("span.badge.spoilt", "cannot be run"));
  return h("div.call", label, textBlock("pre", text, { most }));
}
